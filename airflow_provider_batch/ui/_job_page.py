"""One job, as the browser gets it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from airflow_provider_batch._admin.dag_nodes import dag_nodes
from airflow_provider_batch._jobs.notes import WatchNotes
from airflow_provider_batch._model.attempt import Attempt
from airflow_provider_batch._model.checkpoint import Chain
from airflow_provider_batch._model.dag import is_dag
from airflow_provider_batch._model.resources import RESOURCE_NAMES, Resources
from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._model.units import format_duration
from airflow_provider_batch._site.control import name_of
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch._tree.packing import is_pilot
from airflow_provider_batch.links.batch import site_page
from airflow_provider_batch.ui._gauges import gauges
from airflow_provider_batch.ui._groups import headline
from airflow_provider_batch.ui._job_lists import dag_rows, listed
from airflow_provider_batch.ui._jobs import Job
from airflow_provider_batch.ui._masking import Mask
from airflow_provider_batch.ui._products import products_in
from airflow_provider_batch.ui._texts import texts_of

_GOOD = ("succeeded", "skipped", "checkpointed")
_SECONDS_TO_TAKE_EFFECT = 60


async def job_page(
    site: Site,
    jobs: Sequence[Job],
    index: int,
    attempt: Attempt | None,
    journal: Journal | None,
    node: Node | None,
    written: frozenset[str],
) -> dict[str, Any]:
    job = jobs[index]
    spec, own = job.spec or {}, None if node and is_pilot(node) else node
    mask = Mask(spec.get("env", {}), node.work.get("env", {}) if node else {}, written=written)
    asked = Resources.parse({name: spec.get(name) for name in RESOURCE_NAMES})
    page = _described(job, mask, own.request.resources if own and job.place is not None else asked)
    page["facts"]["Connection"] = site.settings.conn_id
    page |= {
        "attempts": [{"job_id": name_of(each.handle), "state": each.state} for each in jobs],
        "attempt": index,
        "scheduler": site.scheduler.title,
        "site_page": site.settings.job_url and site_page(site.settings.job_url, page["job_id"]),
    }
    if job.spec is None:
        return page | {"problem": "The job's files are no longer on the site."}
    page["texts"] = await texts_of(site, job, own, journal, mask)
    page["actions"] = _actions(job, node) if job is jobs[-1] else []
    if spec.get("checkpoint") and (source := node or attempt):
        page["chain"] = _chain(source.chain, jobs[-1], attempt.checkpoints if attempt else None, mask)
    if is_dag(job.handle):
        known = await dag_nodes(site, job.handle, is_over=job.is_over)
        page["nodes"] = listed("Nodes", dag_rows(job.in_queue, known), mask)
    elif job.state == "succeeded" and own is node and len(job.handle.members) == 1 and (not node or node.is_returned):
        produces = journal.state.definition.spec.produces if journal else spec.get("produces")
        page["products"] = None if node and node.follow_on else await products_in(site, job.directory, produces, mask)
    return page


def recorded_page(attempt: Attempt) -> dict[str, Any] | None:
    """From the task's entry alone."""
    if (handle := attempt.handle) is None:
        return None
    outcome = attempt.outcome
    notes = WatchNotes(outcome.status, verdict=outcome.verdict, message=outcome.message) if outcome else WatchNotes()
    job = Job(handle, str(handle.directory), notes=notes, has_left=attempt.is_stopped)
    page = _described(job, Mask(), Resources())
    page["facts"]["Connection"] = attempt.conn_id
    return page | {"attempts": [{"job_id": page["job_id"], "state": job.state}], "attempt": 0, "scheduler": "Batch"}


def _described(job: Job, mask: Mask, asked: Resources) -> dict[str, Any]:
    status, timeline = job.notes.status or JobStatus(name_of(job.handle), State.QUEUED), job.notes.timeline
    asked = status.requested.completed_by(asked)
    if status.state is State.RUNNING and not job.is_over and status.usage.wall_time is None and timeline:
        since = status.since or timeline[-1].at
        status = replace(status, usage=replace(status.usage, wall_time=timedelta(seconds=max(0, time.time() - since))))
    facts = {
        "Node": status.usage.node,
        "Partition": asked.partition,
        "Tasks": asked.tasks if asked.tasks > 1 else None,
        "Tasks per node": asked.ntasks_per_node,
        "GPUs": asked.arguments().get("gpus") or None,
        "Cause": str(status.cause).replace("_", " ") if status.cause and job.state not in _GOOD else None,
        "Exit code": status.exit_code,
        "Time in queue": None if status.usage.queue_time is None else format_duration(status.usage.queue_time),
        "Jobs": len(job.handle.members) if len(job.handle.members) > 1 else None,
        "Scheduler state": None if job.state == "ended" else status.native_state or None,
    }
    return {
        "job_id": name_of(job.handle),
        "state": job.state,
        "is_over": job.is_over,
        "is_in_a_pilot": job.place is not None,
        "why": mask(_why(job, status)),
        "problem": mask(job.problem),
        "facts": {name: mask(str(value)) for name, value in facts.items() if value is not None},
        "directory": mask(job.directory),
        "timeline": [{"at": each.at, "state": each.state, "reason": mask(each.reason)} for each in timeline],
        "gauges": [asdict(gauge) for gauge in gauges(status, asked)],
        "texts": [],
        "actions": [],
    }


def _why(job: Job, status: JobStatus) -> str:
    if job.state == "ended":
        return "It has left the queue, and how it ended is not recorded here. The task's log may tell."
    if job.state == "skipped" or (job.state == "succeeded" and status.exit_code):
        meaning = "a skip" if job.state == "skipped" else "a success"
        return f"It ended with exit code {status.exit_code or 0}, which the task counts as {meaning}."
    if job.state == "failed" and status.state is State.SUCCEEDED:
        return f"It ended with exit code {status.exit_code or 0}, which the task's exit_codes count as a failure."
    told = _with_press(job, status)
    if status.state.is_final and job.state not in _GOOD and not (told.cause is Cause.REMOVED and told is not status):
        # Without the job's files its env is unknown, so a line of stderr could not be masked.
        message = job.notes.message if job.spec is not None else job.notes.message.partition(" stderr (")[0]
        return headline(message) or status.why
    reason = told.why if told is status else f"It was {told.reason}"
    return f"Node {status.dag_node}: {reason}" if status.dag_node and reason else reason


def _with_press(job: Job, status: JobStatus) -> JobStatus:
    """A job that has moved on since a hold or a release is held for some other reason now."""
    if (press := job.press) is None:
        return status
    later = (each for each in job.notes.timeline if each.at > press.at + _SECONDS_TO_TAKE_EFFECT)
    has_moved_on = press.action != "cancel" and any(each.state is not State.HELD for each in later)
    return status if has_moved_on or status.dag_node else press.applied_to(status)


def _actions(job: Job, node: Node | None) -> list[str]:
    if job.is_over:
        return [] if node or (job.spec or {}).get("checkpoint") else ["resubmit"]  # those run again after a clear
    actions = [*{"held": ["release", "resubmit"], "running": ["hold"]}.get(job.state, ["hold", "resubmit"]), "cancel"]
    return [each for each in actions if each != "resubmit" or not is_dag(job.handle)]  # only once it has ended


def _chain(chain: Chain, latest: Job, directory: str | None, mask: Mask) -> dict[str, Any]:
    """``chain`` has the jobs before the latest."""
    asked, status = (latest.spec or {}).get("checkpoint"), latest.notes.status
    usage = chain.usage.plus(status.usage) if status and latest.state != "checkpointed" else chain.usage
    given = asked if isinstance(asked, dict) else {}
    return {
        "continuations": chain.links,
        "most": given.get("max_continuations"),
        "wall_time": usage.wall_time.total_seconds() if usage.wall_time else 0,
        "queue_time": usage.queue_time.total_seconds() if usage.queue_time else 0,
        "directory": mask(str(given.get("directory") or directory or "")),
    }
