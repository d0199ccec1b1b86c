"""What a task's new try does about the job of the try before: adopt it, or see it gone and start anew."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._jobs.finish import bad_result, fetch_outputs, read_result
from airflow_provider_batch._jobs.stop import StopReason, stop, stop_by_key, stop_task_job
from airflow_provider_batch._jobs.submit import Store, SubmitOnce, TryLater
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model.attempt import Attempt, Try
from airflow_provider_batch._model.dag import Resumption, is_dag
from airflow_provider_batch._model.errors import BadResult, BatchError, InvalidInput, Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import new_key
from airflow_provider_batch._model.outcome import Outcome, escalated, failed_nodes
from airflow_provider_batch._model.resources import format_amount
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.secrets import NO_SECRETS, Secrets
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import State
from airflow_provider_batch._site import control
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.job_files import stored_spec, with_image_resolved

# How long a worker waits for a cancelled job to go, before it gives up its slot.
_GONE_SECONDS = 15
_MAX_EARLIER = 50


def first_attempt(settings: Settings, spec: JobSpec, this: Try) -> Attempt:
    key = new_key(settings.deployment, this.owner, this.number)
    return Attempt(settings.conn_id, key, fingerprint=spec.fingerprint(), begun_at=time.time(), **this.marks)


async def is_retry_of(site: Site, previous: Attempt, this: Try, spec: JobSpec) -> bool:
    """Neither a clear nor a change of spec or connection came between."""
    if previous.conn_id != site.settings.conn_id or this.follows_a_clear_of(previous):
        return False
    if previous.fingerprint == spec.fingerprint():
        return True
    # Another release, or another Python, may have made another fingerprint of the same function.
    submitted = await stored_spec(site, previous.handle) if previous.handle and spec.is_function else None
    if submitted is None:
        return False
    wanted = await with_image_resolved(site, spec.with_resources(previous.raised))
    return submitted.fingerprint() == wanted.fingerprint()


async def review(site: Site, previous: Attempt, spec: JobSpec, log: Log, secrets: Secrets) -> Attempt:
    """The previous attempt, with the outcome of its job, or of the job that has replaced it, if that has ended."""
    handle = previous.handle
    if handle is None or previous.is_stopped or (previous.outcome and previous.outcome.verdict is not Verdict.RETRY):
        return previous
    latest = (await replacements.with_replacements(site, handle))[-1]
    if previous.outcome and (latest is handle or replacements.is_of(latest, previous.outcome.status)):
        return previous
    previous = replace(previous, outcome=None)
    await site.check_reaches(latest)
    [statuses] = await control.statuses(site, [latest])
    if all(each.state.is_final and not (each.state is State.LOST and spec.rules.wait_when_lost) for each in statuses):
        return replace(previous, outcome=await watch(site, handle, spec.rules, log, secrets))
    return previous


def is_adoptable(previous: Attempt) -> bool:
    has_failed = previous.outcome is not None and previous.outcome.verdict is Verdict.RETRY
    return previous.handle is not None and not previous.is_stopped and not has_failed


async def cancel_and_wait(site: Site, previous: Attempt, log: Log) -> None:
    """Return only when no job of the previous attempt can run any more."""
    handle = previous.handle
    if handle and (previous.outcome is None or previous.outcome.status.state is State.LOST):
        await site.check_reaches(handle)
        await _see_gone(site, handle, log)
    if handle and (resubmitted := await replacements.forbid_replacing(site, handle)):
        await _see_gone(site, resubmitted[-1], log)
    if previous.may_have_copies:
        await stop_by_key(site, [previous.key], StopReason.HELD_COPY)


async def _see_gone(site: Site, handle: JobHandle, log: Log) -> None:
    name = f"{site.scheduler.title} job {control.name_of(handle)}"
    log.info("Making sure that %s, from an earlier try, is gone", name)
    [result] = await stop(site, [handle], StopReason.REPLACED)

    async def is_gone() -> bool:
        [statuses] = await control.statuses(site, [handle])
        return all(status.state.is_final for status in statuses)

    await wait_until_gone(site, is_gone, f"{name} has not ended yet. {result.detail}".strip())


async def wait_until_gone(site: Site, is_gone: Callable[[], Awaitable[bool]], why_later: str) -> None:
    """Give cancelled jobs a short while to end, and raise ``TryLater`` if they need more."""
    deadline = time.monotonic() + _GONE_SECONDS
    while not await is_gone():
        if time.monotonic() > deadline:
            raise TryLater(_GONE_SECONDS, why_later)
        await asyncio.sleep(min(2, site.settings.poll_interval))


def attempt_after(
    previous: Attempt, fresh: Attempt, spec: JobSpec, settings: Settings, log: Log, *, is_retry: bool
) -> Attempt:
    """The attempt after one that is gone. A retry learns from the failure; a clear starts from the spec."""
    directories = (
        (*previous.earlier, previous.directory) if previous.handle and previous.directory else previous.earlier
    )
    fresh = replace(fresh, earlier=directories[-_MAX_EARLIER:])
    if not is_retry:
        return fresh
    failures = previous.outcome.failures if previous.outcome else ()
    raised, warnings = escalated(spec.with_resources(previous.raised), failures).clamp(settings.limits)
    for warning in warnings:
        log.warning("%s", warning)
    for name, amount in raised.given().items():
        log.info("The last job ran out of %s, so this one asks for %s", name, format_amount(name, amount))
    avoid_nodes = tuple(dict.fromkeys((*previous.avoid_nodes, *failed_nodes(failures))))
    return replace(fresh, raised=raised.over(previous.raised), avoid_nodes=avoid_nodes)


async def resumption_after(site: Site, previous: Attempt) -> Resumption | None:
    """A retry and a clear alike go on from a DAG that did not end well. The renderer checks that it is the same DAG."""
    if previous.conn_id != site.settings.conn_id:
        return None
    if previous.handle is None:
        return previous.resumption
    if not is_dag(previous.handle) or (
        previous.outcome and previous.outcome.verdict in (Verdict.SUCCESS, Verdict.SKIP)
    ):
        return None
    latest = (await replacements.with_replacements(site, previous.handle))[-1]
    return Resumption(latest.directory) if latest.directory else None


class MemoryStore:
    """For a caller with nowhere durable to write. If it dies before the release, its job stays held."""

    def __init__(self) -> None:
        self._attempt: Attempt | None = None

    async def load(self) -> Attempt | None:
        return self._attempt

    async def save(self, attempt: Attempt) -> None:
        self._attempt = attempt


class JobRun:
    """
    :param settings_of: looks up another connection, for a task whose ``conn_id`` changed between tries
    :param secrets: what outcomes and copied output must not repeat
    """

    def __init__(
        self,
        site: Site,
        spec: JobSpec,
        this: Try,
        store: Store,
        log: Log,
        settings_of: Callable[[str], Awaitable[Settings]],
        secrets: Secrets = NO_SECRETS,
    ) -> None:
        self._site, self._spec, self._this, self._store, self._log = site, spec, this, store, log
        self._settings_of, self._secrets = settings_of, secrets
        self._current: SubmitOnce | None = None
        self._previous: Attempt | None = None

    @property
    def attempt(self) -> Attempt | None:
        return self._current.attempt if self._current else None

    @property
    def destinations(self) -> dict[str, str]:
        return self._spec.destinations

    @property
    def key_in_queue(self) -> str | None:
        """The key of whatever jobs of this task may be queued, those of the try before included."""
        attempt = self.attempt or self._previous
        return attempt.key if attempt and (attempt.handle or attempt.may_have_copies) else None

    async def has_job(self) -> bool:
        """Whether ``start`` would return a recorded job, and not submit one."""
        return (await self._take_up()).attempt.handle is not None

    async def start(self) -> JobHandle:
        """Return this try's released job, adopted or new. Raises ``TryLater`` when there is none yet."""
        try:
            return await (await self._take_up()).run()
        except Outage as outage:
            raise TryLater.after(outage) from None

    async def finish(self, outcome: Outcome) -> tuple[Outcome, Any]:
        """Record the outcome of the job that ``start`` returned, and fetch its result. Raises ``TryLater`` too."""
        current = await self._take_up()
        handle, result = current.attempt.handle, None
        await current.save(outcome=outcome)
        await current.cancel_copies()
        if handle and outcome.verdict is Verdict.SUCCESS:
            try:
                result = await read_result(self._site, handle, outcome)
                await fetch_outputs(self._site, self._spec.destinations, handle, self._log, outcome.status)
            except Outage as outage:
                raise TryLater.after(outage) from None
            except BadResult as error:
                outcome = bad_result(outcome, error).without(self._secrets)
                await current.save(outcome=outcome)
        return outcome, result

    async def stop(self, why: StopReason) -> JobHandle | None:
        """Cancel the task's job, if it has one, and return it. A failure is left to the next try, or to ``reap``."""
        attempt = self.attempt or self._previous or await self._store.load()
        if attempt is None or attempt.outcome or not (attempt.handle or attempt.may_have_copies):
            return None
        try:
            if attempt.handle:
                await stop_task_job(self._site, attempt.handle, why, self._log)
            await stop_by_key(self._site, [attempt.key] * attempt.may_have_copies, StopReason.HELD_COPY)
        except BatchError as error:
            self._log.warning("Could not cancel the job. The next try will, or `airflow batch reap`. %s", error)
        with contextlib.suppress(Exception):  # after a clear, Airflow takes no more writes from this try
            await self._store.save(replace(attempt, is_stopped=True))
        return attempt.handle

    async def _take_up(self) -> SubmitOnce:
        if self._current is None:
            fresh = first_attempt(self._site.settings, self._spec, self._this)
            previous = self._previous = await self._store.load()
            if previous is None:
                attempt = fresh
            elif previous.try_number == fresh.try_number and not self._this.follows_a_clear_of(previous):
                attempt = previous
            else:
                attempt = await self._succeed(previous, fresh)
            self._current = SubmitOnce(self._site, self._spec, self._this.owner, attempt, self._store, self._log)
        return self._current

    async def _succeed(self, previous: Attempt, fresh: Attempt) -> Attempt:
        if is_retry := await is_retry_of(self._site, previous, self._this, self._spec):
            previous = await review(self._site, previous, self._spec, self._log, self._secrets)
            if previous.handle and is_adoptable(previous):
                self._log.info("Adopting job %s from try %d", control.name_of(previous.handle), previous.try_number)
                await self._store.save(adopted := replace(previous, **self._this.marks))
                return adopted
            await cancel_and_wait(self._site, previous, self._log)
        else:
            try:
                async with Site(await self._settings_of(previous.conn_id)) as site:
                    await cancel_and_wait(site, previous, self._log)
            except InvalidInput as error:  # or no clear could ever run this task again
                self._log.warning("The job of an earlier try is out of reach, and may still be running. %s", error)
        fresh = replace(fresh, resumption=await resumption_after(self._site, previous))
        return attempt_after(previous, fresh, self._spec, self._site.settings, self._log, is_retry=is_retry)
