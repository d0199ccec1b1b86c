"""Jobs that are only listed: those that a sensor watches, and the nodes of a DAG that the scheduler runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from airflow_provider_batch._model.status import JobStatus
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site
from airflow_provider_batch.ui._masking import Mask
from airflow_provider_batch.ui._sharing import SharedQueue, name_in_a_glimpse

_MOST_ROWS = 500
_URGENCY = ("failed", "held", "running", "queued")

# A label, a job id, a state and a note.
Row = tuple[str, str, str, str]


def listed(title: str, rows: Sequence[Row], mask: Mask, problem: str = "") -> dict[str, Any]:
    first = sorted(rows, key=lambda row: _URGENCY.index(row[2]) if row[2] in _URGENCY else len(_URGENCY))[:_MOST_ROWS]
    return {
        "title": title,
        "counts": Counter(row[2] for row in rows),
        "rows": [dict(zip(("label", "job_id", "state", "note"), map(mask, row), strict=True)) for row in first],
        "problem": mask(problem),
    }


def dag_rows(in_queue: Iterable[JobStatus], known: Mapping[str, tuple[str, str]]) -> list[Row]:
    """``known`` has each node's state and why, by the DAG's own files."""
    live = [each for each in in_queue if each.dag_node and not each.state.is_final]
    rows = [(str(each.dag_node), each.job_id, str(each.state), each.why) for each in live]
    names = {each.dag_node for each in live}
    return rows + [(name, "", state, why) for name, (state, why) in known.items() if name not in names]


async def watched_jobs(
    site: Site, queue: SharedQueue, jobs: Sequence[Any], ends: Sequence[Mapping[str, Any]], *, is_waiting: bool
) -> dict[str, Any]:
    """They are someone else's, so their files are not read. ``ends`` are those that the sensor has noted."""
    handles = [control.handle_of(site, job) for job in jobs]
    glimpse = await queue.glimpse(handles if is_waiting else [])
    noted = {str(each.get("job_id")): each for each in ends}
    rows: list[Row] = []
    for handle in handles:
        name, shown = control.name_of(handle), glimpse.jobs.get(name_in_a_glimpse(handle))
        label = f"{site.scheduler.title} job"
        own = [job for job in noted if name in (job, control.submission_id(job))]
        if shown:
            rows += [(label, job, str(status.state), status.why) for job, status in shown.items()]
        elif own:
            rows += [(label, job, str(noted[job].get("state")), str(noted[job].get("reason") or "")) for job in own]
        elif shown is None:
            rows.append((label, name, "unknown", "Not asked about yet." if is_waiting else "The task's log may tell."))
        else:
            rows.append((label, name, "ended", "It is not in the queue."))
    return listed("Jobs that this sensor watches", rows, Mask(), glimpse.problem)
