"""The jobs that a task instance or a node has had, as their files and the shared query tell them."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from airflow_provider_batch._admin import inventory
from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._jobs.notes import Change, WatchNotes
from airflow_provider_batch._jobs.presses import Press, note_in
from airflow_provider_batch._model import exit_record, job_directory
from airflow_provider_batch._model.attempt import Attempt
from airflow_provider_batch._model.dag import is_dag
from airflow_provider_batch._model.errors import InvalidInput, Unreadable
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.judge import GOOD
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.outcome import Outcome, most_telling
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import Cause, JobStatus, State, Usage
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Slice
from airflow_provider_batch._tree.history import History, Run
from airflow_provider_batch._tree.nodes import Failure, Node, Stage
from airflow_provider_batch._tree.packing import is_pilot
from airflow_provider_batch.ui._access import NotOwned, check_key
from airflow_provider_batch.ui._sharing import Glimpse, SharedQueue

UNDER_WAY = ("submitted", "queued", "held", "running")
_CANCELLATIONS = (Cause.HELD_TIMEOUT, Cause.QUEUE_TIMEOUT, Cause.HELD, Cause.REMOVED)
_MAX_NODE_ATTEMPTS = 50
_CLOCK_TICK = 1  # a scheduler tells whole seconds, so what is closer than that may have come in either order


@dataclass
class Job:
    """
    :param directory: its own, which for a node may lie inside that of its submission
    :param spec: None if its files are gone. Nothing on the site then vouches for it, so it is only listed.
    :param has_left: it is no longer in the queue, though ``notes`` may not say how it ended
    :param in_queue: all that the queue shows of its submission
    :param place: as in ``Node``, for one that ran in a pilot. ``handle`` is then the pilot's.
    """

    handle: JobHandle
    directory: str
    spec: dict[str, Any] | None = None
    notes: WatchNotes = field(default_factory=WatchNotes)
    record: ExitRecord | None = None
    has_left: bool = False
    problem: str = ""
    press: Press | None = None
    in_queue: Sequence[JobStatus] = ()
    place: str | None = None

    @property
    def is_over(self) -> bool:
        return self.has_left or bool(self.notes.status and self.notes.status.state.is_final)

    @property
    def state(self) -> str:
        """As its task counts it. ``ended`` and ``submitted`` are for jobs of which nobody has noted more."""
        status = self.notes.status
        if not (status and status.state.is_final):
            return "ended" if self.has_left else str(status.state) if status else "submitted"
        verdict = self.notes.verdict or self._verdict_to_come(status)
        if verdict == Verdict.CONTINUE and status.cause is Cause.EXIT:
            return "checkpointed"
        if verdict in GOOD:
            return "succeeded" if verdict == Verdict.SUCCESS else "skipped"
        return "failed" if verdict and status.state is State.SUCCEEDED else str(status.state)

    def _verdict_to_come(self, status: JobStatus) -> Verdict | None:
        with contextlib.suppress(InvalidInput, TypeError):  # the job can write over its spec
            return verdict_of(status, JobSpec(**self.spec).rules) if self.spec else None
        return None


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
        if (outcome := attempt.outcome) and _is_judged_by(outcome, job, attempt):  # the task has the last word
            job.notes.status, job.notes.verdict, job.notes.message = outcome.status, outcome.verdict, outcome.message
    if jobs and attempt.handle and jobs[-1].spec is not None and not jobs[-1].is_over:
        _see(jobs[-1], await queue.glimpse([jobs[-1].handle]))
    for job in jobs:
        if job.has_left or job is not jobs[-1] or attempt.handle is None or job.spec is None:
            _close(job)
    return jobs


def _is_judged_by(outcome: Outcome, job: Job, attempt: Attempt) -> bool:
    is_of_it = job.directory not in attempt.earlier and replacements.is_of(job.handle, outcome.status)
    return is_of_it or (job.spec is None and job.handle == attempt.handle)


async def jobs_of_node(site: Site, queue: SharedQueue, history: History, node: Node) -> list[Job]:
    """Oldest first. No watcher writes notes for a node or a pilot, so the journal and the exit records tell."""
    submission, stage, failed = node.submission, node.stage, node.failed_jobs
    runs = {run.ordinal: run for run in history.runs if run.node is node}
    known = {number: (each.handle, each.member, each.place) for number, each in enumerate(failed)}
    if submission and stage in (Stage.CLAIMED, Stage.COMMITTED):
        known[len(failed)] = submission.handle, node.member, node.place
    known = dict(list(known.items())[-_MAX_NODE_ATTEMPTS:])
    jobs = await asyncio.gather(*(_read_of_node(site, *each) for each in known.values()))
    for number, job in zip(known, jobs, strict=True):
        name, run = job.handle.members[0], runs.get(number)
        if number < len(failed):
            failure = failed[number].failure
            _close(job, _status_of(name, failure, job.record), run)
            job.notes.message = failure.message
            job.notes.verdict = Verdict.CONTINUE if failure.verdict == Verdict.CONTINUE else Verdict.RETRY
        elif stage is Stage.COMMITTED and is_pilot(node) and (cause := history.packing.of_job(node).ended_by):
            _close(job, _status_of(name, Failure("", "retry", cause), job.record), run)
        elif stage is Stage.COMMITTED:
            code = job.record.exit_code if job.record else None
            _close(job, JobStatus(name, State.SUCCEEDED, None, code, usage=Usage(None, node.peak_memory)), run)
            job.notes.verdict = Verdict.SKIP if node.is_skipped else Verdict.SUCCESS
        elif submission:
            _see(job, await queue.glimpse([submission.handle]))
            if job.has_left:
                _close(job)
    return jobs


async def _read_of_node(site: Site, handle: JobHandle, member: str, place: str | None) -> Job:
    directory = str(handle.directory_of(member))
    job = await _read(site, handle.only([member]), f"{directory}/{place}" if place else directory)
    if place is None:
        return job
    return Job(job.handle, job.directory, job.spec, record=job.record if place else None, place=place)


async def _read(site: Site, handle: JobHandle, directory: str) -> Job:
    description, notes, record, *pressed = await site.read(
        [
            Slice(f"{handle.directory}/{job_directory.DESCRIPTION}", 0, job_directory.MAX_BYTES),
            Slice(f"{directory}/{job_directory.WATCH}", 0, job_directory.MAX_BYTES),
            Slice(f"{directory}/{job_directory.EXIT_RECORD}", 0, exit_record.MAX_BYTES),
            *map(note_in, {handle.directory, directory}),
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
    job.press = max(filter(None, map(Press.parse, pressed)), key=lambda press: press.at, default=None)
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
    """Add the queue's word, unless the watcher's may be newer."""
    job.problem, timeline = glimpse.problem, job.notes.timeline
    if (shown := glimpse.jobs.get(job.handle.key)) is None:
        return
    members = job.handle.members
    job.in_queue = statuses = [*shown.values()] if is_dag(job.handle) else [shown[m] for m in members if m in shown]
    if job.notes.status and timeline and glimpse.at <= timeline[-1].at + _CLOCK_TICK:
        return
    live = [each for each in statuses if not each.state.is_final]
    # Of many jobs, those that the queue still shows need not be the ones that decide.
    if not live and (len(statuses) < len(members) or is_dag(job.handle)):
        job.has_left = True
        return
    status = most_telling(statuses, Rules())
    if before := job.notes.status:
        status = replace(status, stdout=status.stdout or before.stdout, stderr=status.stderr or before.stderr)
    job.notes.note(status, glimpse.at)


def _close(job: Job, status: JobStatus | None = None, run: Run | None = None) -> None:
    """End a job whose watcher has noted no end, with what the journal and its exit record know."""
    job.has_left, notes, record = True, job.notes, job.record
    if notes.status and notes.status.state.is_final:
        return
    if status and run:
        seconds = run.cpu_time, run.wall_time, run.queue_time
        cpu, wall, queue = (timedelta(seconds=each) if each else None for each in seconds)
        status = replace(status, usage=status.usage.over(Usage(cpu, run.peak_memory, wall, queue)))
    if record:
        status = status or record.status(job.handle.members[0])
        status = replace(status, usage=status.usage.over(record.usage))
        if (submitted_at := job.handle.submitted_at) and job.place is None:
            queue_time = timedelta(seconds=max(0, record.started - submitted_at))
            status = replace(status, usage=replace(status.usage, queue_time=queue_time))
    if status and notes.timeline and (ended := record.ended if record else run and run.ended):
        notes.timeline.append(Change(ended, status.state))
    notes.status = status or notes.status


def _status_of(member: str, failure: Failure, record: ExitRecord | None) -> JobStatus:
    cause = failure.job_cause
    if failure.cause == State.LOST:
        return JobStatus(member, State.LOST)
    code = record.exit_code if record and cause is Cause.EXIT else None
    return JobStatus(member, State.CANCELLED if cause in _CANCELLATIONS else State.FAILED, cause, code)
