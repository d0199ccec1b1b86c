"""What a settled tree or array tells its task: which nodes failed and why, their output, and their usage."""

from __future__ import annotations

from collections import defaultdict
from datetime import timedelta

from airflow_provider_batch._jobs.logs import TAIL_BYTES, last_lines
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.status import Usage
from airflow_provider_batch._model.units import MIB, format_duration, format_size
from airflow_provider_batch._site.log import Log, masked
from airflow_provider_batch._transport.files import Slice
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.state import TreeState

MAX_FAILURES_LISTED = 20
_NODES_PER_READ = 100
_MAX_KINDS = 30


def describe_failures(journal: Journal) -> str:
    state = journal.state
    thing, things = ("array", "items") if state.definition.is_array else ("tree", "nodes")
    failed = sorted(state.failed.values(), key=lambda node: node.id)
    counts = f"{len(failed)} of {state.counts.total()} {things} failed"
    blocked = f", and {state.counts[Stage.BLOCKED]} that wait on them have not run" * bool(state.counts[Stage.BLOCKED])
    lines = [f"The {thing} was stopped, because {state.closed}." if state.closed else f"{counts}{blocked}."]
    listed: dict[str, list[Node]] = defaultdict(list)  # a refusal is the same for all its nodes
    for node in failed:
        if node.failure and (node.failure.message in listed or len(listed) < MAX_FAILURES_LISTED):
            listed[node.failure.message].append(node)
    for message, nodes in listed.items():
        lines.append(f"{nodes[0].label}{f' and {len(nodes) - 1} more' if len(nodes) > 1 else ''}: {message}")
    if unlisted := len(failed) - sum(map(len, listed.values())):
        lines.append(f"The other {unlisted} failures are in the journal, {journal.directory}/journal.")
    return "\n".join(lines)


def is_hopeless(state: TreeState) -> bool:
    """Running the failed nodes again would change nothing."""
    return bool(state.closed) or all(node.failure and node.failure.verdict == "fail" for node in state.failed.values())


async def log_all_output(journal: Journal, log: Log) -> None:
    """The end of each succeeded node's stdout and stderr, up to the connection's ``log_limit``."""
    log = masked(log, journal.state.secrets)
    budget = journal.site.settings.log_limit * MIB
    nodes = [node for node in journal.state.nodes if node.stage is Stage.COMMITTED and node.directory]
    for start in range(0, len(nodes), _NODES_PER_READ):
        streams = [
            (node, name)
            for node in nodes[start:][:_NODES_PER_READ]
            for name in (job_directory.STDOUT, job_directory.STDERR)
        ]
        tails = await journal.site.read(
            [Slice(f"{node.directory}/{name}", -TAIL_BYTES, TAIL_BYTES) for node, name in streams]
        )
        for (node, name), tail in zip(streams, tails, strict=True):
            if text := last_lines(tail):
                if (budget := budget - len(text)) < 0:
                    log.warning("The connection's log_limit is reached. The rest is in %s/jobs", journal.directory)
                    return
                log.info("%s, %s (%s/%s):\n%s", node.label, name, node.directory, name, text)


def statistics(state: TreeState) -> dict[str, dict[str, float | None]]:
    """By function or command, the costliest first. Times are seconds, and ``peak_memory`` is bytes."""
    peaks: dict[str, int] = defaultdict(int)
    for node in state.nodes:
        if node.peak_memory:
            peaks[node.kind] = max(node.peak_memory, peaks[node.kind])
    totals = sorted(state.totals.items(), key=lambda each: -each[1].wall_time)[:_MAX_KINDS]
    return {kind: {**vars(total), "peak_memory": peaks.get(kind)} for kind, total in totals}


def usage_of(state: TreeState) -> Usage:
    """Of all nodes together, failed attempts included."""
    seconds = (sum(getattr(each, name) for each in state.totals.values()) for name in ("cpu_time", "wall_time"))
    cpu_time, wall_time = (timedelta(seconds=each) for each in seconds)
    return Usage(cpu_time, max((node.peak_memory or 0 for node in state.nodes), default=0) or None, wall_time)


def statistics_table(by_kind: dict[str, dict[str, float | None]]) -> str:
    rows = [("", "nodes", "retries", "CPU time", "wall time", "peak memory")]
    for kind, each in by_kind.items():
        times = (format_duration(timedelta(seconds=each[name] or 0)) for name in ("cpu_time", "wall_time"))
        peak = format_size(each["peak_memory"]) if each["peak_memory"] else "-"
        rows.append((kind, str(each["nodes"]), str(each["retries"]), next(times), next(times), peak))
    width = max(len(row[0]) for row in rows)
    return "\n".join(row[0].ljust(width) + "".join(cell.rjust(13) for cell in row[1:]) for row in rows)
