"""A task's job from start to result. Every step can be entered again, by this try or the next."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from airflow_provider_batch._model.attempt import Attempt, Try
from airflow_provider_batch._model.errors import BadResult, BatchError, InvalidInput, Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.secrets import NO_SECRETS, Secrets
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import Cause, State
from airflow_provider_batch._supervision import control, succession
from airflow_provider_batch._supervision.dag_succession import resumption_after
from airflow_provider_batch._supervision.log import Log
from airflow_provider_batch._supervision.outputs import fetch_outputs
from airflow_provider_batch._supervision.results import read_result
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._supervision.stop import (
    StopReason,
    stop_by_key,
    stop_task_job,
)
from airflow_provider_batch._supervision.submit_once import Store, SubmitOnce
from airflow_provider_batch._supervision.submit_retries import Later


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
        """Return this try's released job, adopted or new. Raises ``Later`` when there is none yet."""
        try:
            return await (await self._take_up()).run()
        except Outage as outage:
            raise Later.after(outage) from None

    async def finish(self, outcome: Outcome) -> tuple[Outcome, Any]:
        """Record the outcome of the job that ``start`` returned, and fetch its result. Raises ``Later`` too."""
        current = await self._take_up()
        handle, result = current.attempt.handle, None
        await current.save(outcome=outcome)
        await current.cancel_copies()
        if handle and outcome.verdict is Verdict.SUCCESS:
            try:
                result = await read_result(self._site, handle, outcome)
                await fetch_outputs(self._site, self._spec.destinations, handle, self._log, outcome.status)
            except Outage as outage:
                raise Later.after(outage) from None
            except BadResult as error:
                outcome = spoilt(outcome, error).without(self._secrets)
                await current.save(outcome=outcome)
        return outcome, result

    async def abandon(self, why: StopReason) -> JobHandle | None:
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
            await self._store.save(replace(attempt, abandoned=True))
        return attempt.handle

    async def _take_up(self) -> SubmitOnce:
        if self._current is None:
            fresh = succession.first_attempt(self._site.settings, self._spec, self._this)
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
        if is_retry := await succession.is_retry_of(self._site, previous, self._this, self._spec):
            previous = await succession.review(self._site, previous, self._spec, self._log, self._secrets)
            if previous.handle and succession.is_adoptable(previous):
                self._log.info("Adopting job %s from try %d", control.name_of(previous.handle), previous.try_number)
                await self._store.save(adopted := replace(previous, **self._this.marks))
                return adopted
            await succession.retire(self._site, previous, self._log)
        else:
            try:
                async with Site(await self._settings_of(previous.conn_id)) as site:
                    await succession.retire(site, previous, self._log)
            except InvalidInput as error:  # or no clear could ever run this task again
                self._log.warning("The job of an earlier try is out of reach, and may still be running. %s", error)
        fresh = replace(fresh, resumption=await resumption_after(self._site, previous))
        return succession.successor(previous, fresh, self._spec, self._site.settings, self._log, is_retry=is_retry)


def spoilt(outcome: Outcome, error: BatchError) -> Outcome:
    """A job that ended well but left something unusable. Running it again would leave the same."""
    status = replace(outcome.status, state=State.FAILED, cause=Cause.UNKNOWN, reason=str(error))
    return Outcome(status, Verdict.FAIL, f"Job {status.job_id} ended normally, but its task fails. {error}")
