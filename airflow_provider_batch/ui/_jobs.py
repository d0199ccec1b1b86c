"""The jobs that a task instance or a node has had, as their files and the shared query tell them."""

from __future__ import annotations

import asyncio
import contextlib
import json
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from airflow_provider_batch._admin import inventory
from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._jobs.notes import Change, WatchNotes
from airflow_provider_batch._model import exit_record, job_directory
from airflow_provider_batch._model.attempt import Attempt
from airflow_provider_batch._model.errors import Unreadable
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.outcome import most_telling
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, JobStatus, State, Usage
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Slice
from airflow_provider_batch._tree.nodes import Failure, Node, Stage
from airflow_provider_batch.ui._access import NotOwned, check_key
from airflow_provider_batch.ui._sharing import Glimpse, SharedQueue

_CANCELLATIONS = (Cause.HELD_TIMEOUT, Cause.QUEUE_TIMEOUT, Cause.HELD, Cause.REMOVED)
_MAX_NODE_ATTEMPTS = 50


@dataclass
class Job:
    """
    :param directory: its own, which for a node may lie inside that of its submission
    :param spec: None if its files are gone. Nothing on the site then vouches for it, so it is only listed.
    :param has_left: it is no longer in the queue, though ``notes`` may not say how it ended
    """

    handle: JobHandle
    directory: str
    spec: dict[str, Any] | None = None
    notes: WatchNotes = field(default_factory=WatchNotes)
    record: ExitRecord | None = None
    has_left: bool = False
    problem: str = ""

    @property
    def is_over(self) -> bool:
        return self.has_left or bool(self.notes.status and self.notes.status.state.is_final)


async def jobs_of_task(site: Site, queue: SharedQueue, owner: Owner, attempt: Attempt) -> list[Job]:
    """Oldest first, with those that ``resubmit`` made."""
    check_key(attempt.key, owner)
    handles = await inventory.handles_in(site, attempt.earlier)
    handles += [attempt.handle] if attempt.handle else []
    lines = await asyncio.gather(*(replacements.with_replacements(site, handle) for handle in handles))
    handles = list({handle.key: handle for line in lines for handle in line}.values())
    for handle in handles:
        check_key(handle.key, owner)
    jobs = await asyncio.gather(*(_read(site, handle, str(handle.directory)) for handle in handles))
    for job in jobs:
        if job.spec is None and job.handle == attempt.handle and attempt.outcome:
            job.notes = WatchNotes(attempt.outcome.status, message=attempt.outcome.message)
        elif job.notes.verdict == Verdict.CONTINUE and job.handle == attempt.handle and attempt.outcome:
            job.notes.verdict, job.notes.message = attempt.outcome.verdict, attempt.outcome.message  # the task decides
    if jobs and attempt.handle and jobs[-1].spec is not None and not jobs[-1].is_over:
        _see(jobs[-1], await queue.glimpse([jobs[-1].handle]))
    for job in jobs:
        if job.has_left or job is not jobs[-1] or attempt.handle is None or job.spec is None:
            _close(job)
    return jobs


async def jobs_of_node(site: Site, queue: SharedQueue, node: Node) -> list[Job]:
    """Oldest first. No watcher writes notes for a node, so the journal and the exit records tell."""
    submission, member, stage, peak_memory = node.submission, node.member, node.stage, node.peak_memory
    if submission is None:
        return []
    failures = {(each.handle.key, each.member): each.failure for each in node.failed_jobs}
    known = {(each.handle.key, each.member): each.handle for each in node.failed_jobs[-_MAX_NODE_ATTEMPTS:]}
    known[submission.handle.key, member] = submission.handle
    jobs = await asyncio.gather(
        *(_read(site, handle.only([name]), str(handle.directory_of(name))) for (_, name), handle in known.items())
    )
    for job, (key, name) in zip(jobs, known, strict=True):
        if failure := failures.get((key, name)):
            _close(job, _status_of(name, failure))
            job.notes.message = failure.message
            job.notes.verdict = Verdict.CONTINUE if failure.verdict == Verdict.CONTINUE else None
        elif stage is Stage.COMMITTED:
            _close(job, JobStatus(name, State.SUCCEEDED, usage=Usage(peak_memory=peak_memory)))
        else:
            _see(job, await queue.glimpse([submission.handle]))
            if job.has_left:
                _close(job)
    return jobs


async def _read(site: Site, handle: JobHandle, directory: str) -> Job:
    description, notes, record = await site.read(
        [
            Slice(f"{handle.directory}/{job_directory.DESCRIPTION}", 0, job_directory.MAX_BYTES),
            Slice(f"{directory}/{job_directory.WATCH}", 0, job_directory.MAX_BYTES),
            Slice(f"{directory}/{job_directory.EXIT_RECORD}", 0, exit_record.MAX_BYTES),
        ]
    )
    job = Job(handle, directory)
    if description is None:
        return job
    described = _json_in(description.data)
    if described.get("key") != handle.key:
        raise NotOwned
    job.spec = described["spec"]
    with contextlib.suppress(Unreadable):  # caught half written
        job.notes = WatchNotes.parse(notes.data) if notes else job.notes
    job.record = ExitRecord.parse(record.data) if record else None
    timeline = job.notes.timeline
    if handle.submitted_at and not (timeline and timeline[0].state in (State.QUEUED, State.HELD)):
        timeline.insert(0, Change(handle.submitted_at, State.QUEUED))
    if job.record and not any(change.state is State.RUNNING for change in timeline):  # it ran between two queries
        has_end = bool(timeline) and timeline[-1].state.is_final
        timeline.insert(len(timeline) - has_end, Change(job.record.started, State.RUNNING))
    return job


def _json_in(data: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(data))
    except (ValueError, TypeError):  # caught half written
        return {}


def _see(job: Job, glimpse: Glimpse) -> None:
    """Add the queue's word, unless the watcher's is newer."""
    job.problem, timeline = glimpse.problem, job.notes.timeline
    shown = glimpse.jobs.get(job.handle.key)
    if shown is None or (timeline and glimpse.at < timeline[-1].at):
        return
    statuses = [shown[member] for member in job.handle.members if member in shown]
    status = most_telling(statuses, Rules()) if statuses else None
    # Of many jobs, those that the queue still shows need not be the ones that decide.
    if status is None or (status.state.is_final and len(statuses) < len(job.handle.members)):
        job.has_left = True
        return
    if before := job.notes.status:
        status = replace(status, stdout=status.stdout or before.stdout, stderr=status.stderr or before.stderr)
    job.notes.note(status, glimpse.at)


def _close(job: Job, status: JobStatus | None = None) -> None:
    """End a job whose watcher has noted no end, with what its exit record knows."""
    job.has_left, notes, record = True, job.notes, job.record
    if notes.status and notes.status.state.is_final:
        return
    if record:
        status = status or record.status(job.handle.members[0])
        status = replace(status, usage=status.usage.over(record.usage))
        notes.timeline.append(Change(record.ended, status.state))
        if submitted_at := job.handle.submitted_at:
            queue_time = timedelta(seconds=max(0, record.started - submitted_at))
            status = replace(status, usage=replace(status.usage, queue_time=queue_time))
    notes.status = status or notes.status


def _status_of(member: str, failure: Failure) -> JobStatus:
    cause = failure.job_cause
    if failure.cause == State.LOST:
        return JobStatus(member, State.LOST)
    return JobStatus(member, State.CANCELLED if cause in _CANCELLATIONS else State.FAILED, cause)
