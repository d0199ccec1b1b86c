"""
Hold, record, release.

Only a job whose id has been saved is ever released. A crash or a lost reply at any point can thus leave
only held copies, which never run and are cancelled by their key.
"""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace
from datetime import timedelta
from typing import Any, Protocol

from airflow_provider_batch._jobs.notes import WatchNotes
from airflow_provider_batch._jobs.stop import StopReason, stop_by_key
from airflow_provider_batch._model.attempt import Attempt
from airflow_provider_batch._model.errors import AccessDenied, Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._model.units import format_duration
from airflow_provider_batch._site import control, proxy
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.retry import jittered_delay
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.inputs import send_inputs
from airflow_provider_batch._staging.job_files import describe_submission, job_files, new_directory
from airflow_provider_batch._transport import files

_MAX_REFUSAL_LENGTH = 1500
_OUTAGE_SECONDS = 20


class Store(Protocol):
    """Keeps an attempt through a crash. ``save`` returns only when it is durable."""

    async def load(self) -> Attempt | None: ...
    async def save(self, attempt: Attempt) -> None: ...


class SubmitOnce:
    """Takes a saved attempt, at whatever step it stands, to a released job."""

    def __init__(self, site: Site, spec: JobSpec, owner: Owner, attempt: Attempt, store: Store, log: Log) -> None:
        self._site, self._spec, self._owner, self._store, self._log = site, spec, owner, store, log
        self.attempt = attempt

    async def run(self) -> JobHandle:
        """Raises ``TryLater`` when the site cannot take the job yet, and ``Outage`` when it is still held."""
        is_fresh = self.attempt.handle is None
        handle = self.attempt.handle or await self._submit_and_record()
        if not self.attempt.released:
            await WatchNotes().save(self._site, handle)  # tells others that this is the job, and no copy
            await self._release(handle, is_fresh=is_fresh)
            await self.save(released=True)
            await self.cancel_copies()
        return handle

    async def cancel_copies(self) -> None:
        """Best effort, since copies never run, and ``reap`` finds them."""
        if self.attempt.may_have_copies:
            with contextlib.suppress(Outage):
                keep = set(self.attempt.handle.members) if self.attempt.handle else ()
                await stop_by_key(self._site, [self.attempt.key], StopReason.HELD_COPY, keep)

    async def _submit_and_record(self) -> JobHandle:
        try:
            handle = replace(await self._submit(await self._prepare()), marker=(await self._site.paths()).marker)
        except QueueFull as full:
            raise await self._wait_for_room(full) from None
        except (SubmitRefused, Outage) as refusal:
            raise await self._wait_or_give_up(refusal) from None
        await self.save(handle=handle)
        self._site.metrics.submitted(len(handle.members))
        count = f" ({len(handle.members)} jobs)" if len(handle.members) > 1 else ""
        self._log.info(
            "Submitted %s job %s%s. Its directory is %s",
            *(self._site.scheduler.title, control.name_of(handle), count, handle.directory),
        )
        return handle

    async def _prepare(self) -> Rendered:
        site, attempt = self._site, self.attempt
        directory = attempt.directory or await new_directory(site, self._owner, attempt.key)
        spec = self._spec.with_resources(attempt.raised)
        await proxy.check_before_submit(site, spec.resources.walltime, self._log)
        submission = await describe_submission(site, spec, self._owner, attempt.key, directory)
        submission = replace(submission, resumption=attempt.resumption)
        if not spec.kind.is_wrapped:  # rendering reads the files that a submit file names
            await send_inputs(site, spec, directory, self._log, shared=False)
        rendered = await site.scheduler.render(replace(submission, avoid_nodes=attempt.avoid_nodes))
        if spec.kind.is_wrapped:
            await send_inputs(site, spec, directory, self._log, shared=rendered.indexes is not None)
        await files.write(site.transport, directory, job_files(rendered, self._owner))
        if attempt.directory is None:
            for warning in rendered.warnings:
                self._log.warning("%s", warning)
        return rendered

    async def _submit(self, rendered: Rendered) -> JobHandle:
        had_copies = self.attempt.may_have_copies
        if had_copies:
            if found := await find_submitted(self._site, rendered):
                return found
            await stop_by_key(self._site, [self.attempt.key], StopReason.HELD_COPY)
        # From here until an answer comes, a crash may leave a job that nobody has recorded.
        await self.save(directory=rendered.submission.directory, may_have_copies=True)
        try:
            handle = await self._site.scheduler.submit_held(rendered)
        except (SubmitRefused, AccessDenied):
            self.attempt = replace(self.attempt, may_have_copies=had_copies)
            raise
        except Outage:
            with contextlib.suppress(Outage):
                if found := await find_submitted(self._site, rendered):
                    return found
            raise
        self.attempt = replace(self.attempt, may_have_copies=had_copies)
        return handle

    async def _wait_for_room(self, full: QueueFull) -> Exception:
        limit = self._spec.rules.queue_timeout
        waited = timedelta(seconds=time.time() - self.attempt.begun_at)
        if limit is not None and waited >= limit:
            await self.cancel_copies()
            return full_for_too_long(limit, full)
        await self.save(full_queue_waits=self.attempt.full_queue_waits + 1)
        delay = full_queue_delay(self.attempt.full_queue_waits)
        return TryLater(min(delay, (limit - waited).total_seconds()) if limit else delay, f"The queue is full: {full}")

    async def _wait_or_give_up(self, refusal: SubmitRefused | Outage) -> Exception:
        await self.save(refusals=(*self.attempt.refusals, str(refusal)[:_MAX_REFUSAL_LENGTH]))
        refusals = self.attempt.refusals
        is_permanent = isinstance(refusal, SubmitRefused) and refusal.permanent
        try:
            if is_permanent or isinstance(refusal, AccessDenied):
                raise refused(self._site, refusals, permanent=is_permanent)
            return TryLater(give_up_or_wait(self._site, refusals), f"Submit attempt {len(refusals)} failed: {refusal}")
        except SubmitRefused as final:
            await self.cancel_copies()
            return final

    async def _release(self, handle: JobHandle, *, is_fresh: bool) -> None:
        if handle.user_hold:
            self._log.info("The job stays held, as its file or its options ask")
            return
        await control.release_recorded(self._site, handle, self._log, is_fresh=is_fresh)

    async def save(self, **changes: Any) -> None:
        self.attempt = replace(self.attempt, **changes)
        await self._store.save(self.attempt)


async def find_submitted(site: Site, rendered: Rendered) -> JobHandle | None:
    """The job that an unanswered submit made, if we can tell that it is whole. It is still held."""
    submission = rendered.submission
    if not submission.spec.kind.is_wrapped:  # only the reply would have told how many jobs the file queues
        return None
    for found in await site.scheduler.find(submission.key):
        if len(found.members) == len(rendered.indexes or [0]):
            is_array = rendered.indexes is not None
            return replace(
                found, directory=submission.directory, wrapped=True, array=is_array, user_hold=rendered.user_hold
            )
    return None


class TryLater(Exception):
    """Nothing is wrong, but nothing can be done now. Everything needed to go on has been saved."""

    def __init__(self, seconds: float, why: str) -> None:
        super().__init__(why)
        self.seconds = seconds

    @classmethod
    def after(cls, outage: Outage) -> TryLater:
        return cls(jittered_delay(2, first=_OUTAGE_SECONDS), f"The site does not answer. Jobs are left alone. {outage}")


def full_queue_delay(waits: int) -> float:
    return jittered_delay(waits, first=10, longest=300)


def full_for_too_long(limit: timedelta, full: QueueFull) -> SubmitRefused:
    message = f"The queue was full for longer than the queue_timeout of {format_duration(limit)}: {full}"
    return SubmitRefused(message, permanent=False)


def give_up_or_wait(site: Site, refusals: tuple[str, ...]) -> float:
    """Seconds until the next submit after these transient refusals. Raises when the intervals are used up."""
    intervals = site.settings.submit_retry_intervals
    if len(refusals) <= len(intervals):
        return intervals[len(refusals) - 1].total_seconds()
    raise refused(site, refusals, permanent=False)


def refused(site: Site, refusals: tuple[str, ...], *, permanent: bool) -> SubmitRefused:
    title = site.scheduler.title
    if len(refusals) == 1:
        return SubmitRefused(f"{title} did not take the job: {refusals[0]}", permanent=permanent)
    lines = "".join(f"\n  attempt {number}: {text}" for number, text in enumerate(refusals, 1))
    return SubmitRefused(f"{title} did not take the job in {len(refusals)} attempts:{lines}", permanent=permanent)
