"""The latest word on each job of a submission, from the queue, then history, then its exit record."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from airflow_provider_batch._model import exit_record, job_directory
from airflow_provider_batch._model.errors import Outage, TooNew, Unreadable
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._site.access import Access
from airflow_provider_batch._site.batcher import all_or_none, let_others_run
from airflow_provider_batch._transport.files import Content, Slice

MISSES_UNTIL_LOST = 3


class Tracker:
    """
    :ivar statuses: of every job seen so far
    :ivar open: the jobs still asked about, in order, each with the number of queries in a row that missed it.
        A job leaves for good when it finishes, which is why a final state never goes back. A lost job stays.
    :ivar missing_since: for those that the last query missed, when the first did, on the monotonic clock
    :ivar follows_nodes: take on the jobs that a DAGMan job submits
    :ivar changed: jobs with news that nobody has taken yet
    """

    def __init__(self, handle: JobHandle) -> None:
        self.handle = handle
        self.statuses: dict[str, JobStatus] = {}
        self.open: dict[str, int] = dict.fromkeys(handle.members, 0)
        self.missing_since: dict[str, float] = {}
        self.changed: dict[str, None] = {}
        self.outage: Outage | None = None
        self.follows_nodes = False
        # A bare id may name jobs that left the queue before we looked. It stands for them until history has told.
        self._has_unknown_members = not handle.members
        if self._has_unknown_members:
            self.open[handle.job_id] = 0

    @property
    def is_certain(self) -> bool:
        """Every job has a status, and none is missing without yet counting as lost."""
        return all(job in self.statuses and not 0 < misses < MISSES_UNTIL_LOST for job, misses in self.open.items())

    def selection(self, members: Iterable[str]) -> JobHandle:
        return self.handle.only(members) if self.handle.members else self.handle

    def close(self, member: str) -> None:
        self.open.pop(member, None)
        self.missing_since.pop(member, None)

    def see(self, status: JobStatus) -> None:
        member = status.job_id
        before = self.statuses.get(member)
        if member not in self.open and (before or (self.handle.members and not self.follows_nodes)):
            return
        if before is None or status.state.is_final or _headline(before) != _headline(status):
            status = self._filled_in(status, before)
            if before is None or _headline(before) != _headline(status):
                self.changed[member] = None
        elif _merged(status.requested, before.requested) != before.requested:
            self.changed[member] = None
            status = self._filled_in(status, before)
        else:
            status = before if status.usage == before.usage else replace(before, usage=status.usage.over(before.usage))
        self.statuses[member] = status
        if status.state is not State.LOST:
            self.open[member] = 0
            if status.state.is_final:
                self.close(member)

    def see_history(
        self, past: Mapping[str, JobStatus], missing: Sequence[str], shown: Mapping[str, object], lag: float
    ) -> None:
        """``lag`` is the seconds that the history may be behind. No job counts as forgotten before those are over."""
        now = time.monotonic()
        for member, status in past.items():
            if member not in shown:
                self.see(status)
        if self._has_unknown_members and (past or shown):
            self._has_unknown_members = False
            if self.handle.job_id not in (*past, *shown):
                self.close(self.handle.job_id)
                self.statuses.pop(self.handle.job_id, None)
                self.changed.pop(self.handle.job_id, None)
        for member in missing:
            if member in self.open and member not in past:
                if not self.open[member]:
                    self.missing_since[member] = now
                is_overdue = now - self.missing_since[member] >= lag
                self.open[member] = (
                    self.open[member] + 1 if is_overdue else min(self.open[member] + 1, MISSES_UNTIL_LOST - 1)
                )

    def _filled_in(self, status: JobStatus, before: JobStatus | None) -> JobStatus:
        """Add what later sources, such as history, no longer tell."""
        before = before or status
        directory = None if status.dag_node else self.handle.directory_of(status.job_id)
        ours = directory if self.handle.wrapped else None
        return replace(
            status,
            directory=directory or status.directory,
            stdout=status.stdout or before.stdout or (ours and f"{ours}/{job_directory.STDOUT}"),
            stderr=status.stderr or before.stderr or (ours and f"{ours}/{job_directory.STDERR}"),
            usage=status.usage.over(before.usage) if status.state.is_final else status.usage,
            requested=_merged(status.requested, before.requested),
        )


class Subscription:
    """
    One submission's line to the poller. ``news`` is set when there is something to act on.

    :ivar now: the scheduler's clock at the last query
    :ivar due: when, on that clock, the subscriber wants fresh statuses even if nothing changes
    :ivar not_before: when, on our monotonic clock, it first becomes a reason to query
    :ivar expected: pieces of files, by path. When one has something in it, or the file has shrunk to before it,
        it moves to ``arrived``. One of no length does so when its file exists.
    :ivar credential_until: the expiry of the proxy that the jobs are known to have
    """

    def __init__(self, handle: JobHandle, news: asyncio.Event) -> None:
        self.tracker = Tracker(handle)
        self.news = news
        self.now = 0.0
        self.due = math.inf
        self.not_before = -math.inf
        self.refusal: Unreadable | None = None
        self.expected: dict[str, Slice] = {}
        self.arrived: dict[str, Content] = {}
        self.credential_until: float | None = None
        self.warning: str | None = None

    def warn(self, warning: str) -> None:
        """Something for the subscriber's log."""
        self.warning = warning
        self.news.set()


def _merged(newer: Resources, older: Resources) -> Resources:
    return older if newer == older else newer.over(older)  # so that the jobs of an array can share one


def _headline(status: JobStatus) -> tuple[object, ...]:
    return status.state, status.reason, status.hold, status.starts, status.since


async def look(site: Access, trackers: Sequence[Tracker]) -> float:
    """
    Bring trackers up to date with one query, and return the scheduler's clock.

    If only history is unavailable, the trackers that needed it get an ``outage``, and nothing counts as missing.
    """
    snapshot = await site.scheduler.query([tracker.selection(tracker.open) for tracker in trackers])
    gone: list[tuple[Tracker, list[str], Mapping[str, JobStatus]]] = []
    seen = 0
    for tracker, shown in zip(trackers, snapshot.statuses, strict=True):
        tracker.outage = None
        if missing := [member for member in tracker.open if member not in shown]:
            gone.append((tracker, missing, shown))
        for status in shown.values():
            tracker.see(status)
            await let_others_run(seen := seen + 1, every=200)
    try:
        if site.was_edited:
            gone = [each for each, is_in_sight in zip(gone, await _in_sight(site, gone), strict=True) if is_in_sight]
        if not gone:
            return snapshot.now
        history = await site.scheduler.history([tracker.selection(missing) for tracker, missing, _ in gone])
        for (tracker, missing, shown), past in zip(gone, history, strict=True):
            tracker.see_history(past, missing, shown, site.scheduler.history_lag)
            await let_others_run(seen := seen + 1)
        await _fall_back_on_records(site, [tracker for tracker, _, _ in gone])
    except Outage as outage:
        for tracker, _, _ in gone:
            tracker.outage = outage
    return snapshot.now


async def _in_sight(site: Access, gone: Sequence[tuple[Tracker, object, object]]) -> list[bool]:
    """An edited connection may lead to another cluster, where a job is missing although it runs."""
    are_seen = await all_or_none(site.sees(tracker.handle) for tracker, *_ in gone)
    for (tracker, *_), is_seen in zip(gone, are_seen, strict=True):
        if not is_seen:
            tracker.outage = Outage(
                f"Connection {site.settings.conn_id!r} was edited, and now shows neither job {tracker.handle.job_id} "
                f"nor its directory, {tracker.handle.directory}. Undo the edit, or clear the task."
            )
    return are_seen


async def _fall_back_on_records(site: Access, trackers: Sequence[Tracker]) -> None:
    forgotten = [(each, job) for each in trackers for job, misses in each.open.items() if misses >= MISSES_UNTIL_LOST]
    wrapped = [(tracker, job) for tracker, job in forgotten if tracker.handle.wrapped]
    paths = [f"{tracker.handle.directory_of(job)}/{job_directory.EXIT_RECORD}" for tracker, job in wrapped]
    contents = await site.read([Slice(path, 0, exit_record.MAX_BYTES) for path in paths])
    records = {}
    for key, found in zip(wrapped, contents, strict=True):
        with contextlib.suppress(TooNew):  # it spoils only its own job
            records[key] = ExitRecord.parse(found.data) if found else None
    unstarted = await _unstarted(site, [each for each in wrapped if not records.get(each)])
    for tracker, job in forgotten:
        if record := records.get((tracker, job)):
            status = record.status(job)
            note = "the scheduler has forgotten it, so this is by its own exit record"
            tracker.see(replace(status, reason="; ".join(filter(None, (status.reason, note)))))
        elif (tracker, job) in unstarted:
            tracker.see(JobStatus(job, State.CANCELLED, Cause.REMOVED, reason="it left the queue before it started"))
        else:
            reason = "it is neither in the queue nor in the scheduler's history"
            reason += ", and it left no exit record" if tracker.handle.wrapped else ""
            tracker.see(JobStatus(job, State.LOST, reason=await site.scheduler.why_unseen(tracker.handle) or reason))


async def _unstarted(site: Access, jobs: Sequence[tuple[Tracker, str]]) -> set[tuple[Tracker, str]]:
    """Those whose files are there, and show no start."""
    if not site.scheduler.forgets_unstarted:
        return set()
    marks = await site.read([Slice(f"{each.handle.directory_of(job)}/{job_directory.STARTED}") for each, job in jobs])
    proofs = await site.read([Slice(f"{each.handle.directory}/{job_directory.DESCRIPTION}") for each, _ in jobs])
    return {job for job, mark, proof in zip(jobs, marks, proofs, strict=True) if proof and not mark}
