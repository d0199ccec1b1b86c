"""What the nodes of a tree have used, by function or command."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from datetime import timedelta

from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.units import format_duration, format_size
from airflow_provider_batch._supervision.tracker import Tracker, look
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Batch, Node

_MAX_KINDS = 30
_MAX_JOBS_ASKED_ABOUT = 10_000


async def collect(journal: Journal) -> dict[str, dict[str, float | None]]:
    """By function or command, the costliest first. Times are seconds, and ``peak_memory`` is bytes."""
    peaks: dict[str, int] = defaultdict(int)
    for node, peak in (await _peak_memories(journal)).items():
        peaks[node.kind] = max(peak, peaks[node.kind])
    totals = sorted(journal.state.totals.items(), key=lambda each: -each[1].wall_time)[:_MAX_KINDS]
    return {kind: {**vars(total), "peak_memory": peaks.get(kind)} for kind, total in totals}


async def _peak_memories(journal: Journal) -> dict[Node, int]:
    """Nodes commit before the scheduler has their usage, so for commands we ask once at the end."""
    nodes = journal.state.nodes
    peaks = {node: node.peak_memory for node in nodes if node.peak_memory}
    unknown: dict[Batch, dict[str, Node]] = defaultdict(dict)
    for node in nodes[-_MAX_JOBS_ASKED_ABOUT:]:
        if node.batch and node not in peaks:
            unknown[node.batch][node.member] = node
    trackers = [Tracker(batch.handle.only(members)) for batch, members in unknown.items()]
    if trackers:
        with contextlib.suppress(Outage):
            await look(journal.site, trackers)
    for tracker, members in zip(trackers, unknown.values(), strict=True):
        peaks |= {members[job]: peak for job, each in tracker.statuses.items() if (peak := each.usage.peak_memory)}
    return peaks


def as_table(statistics: dict[str, dict[str, float | None]]) -> str:
    rows = [("", "nodes", "retries", "CPU time", "wall time", "peak memory")]
    for kind, each in statistics.items():
        times = (format_duration(timedelta(seconds=each[name] or 0)) for name in ("cpu_time", "wall_time"))
        peak = format_size(each["peak_memory"]) if each["peak_memory"] else "-"
        rows.append((kind, str(each["nodes"]), str(each["retries"]), next(times), next(times), peak))
    width = max(len(row[0]) for row in rows)
    return "\n".join(row[0].ljust(width) + "".join(cell.rjust(13) for cell in row[1:]) for row in rows)
