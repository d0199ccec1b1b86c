"""What every step does about pauses, errors and being stopped."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_batch._airflow.defaults import SHORTEST_DEFERRAL_SECONDS
from airflow_provider_batch._airflow.ownership import was_stopped
from airflow_provider_batch._airflow.task import count_in_this_try
from airflow_provider_batch._airflow.verdicts import is_futile_to_retry
from airflow_provider_batch._jobs.refusals import TryLater
from airflow_provider_batch._jobs.stop import StopReason
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import JobError, Outage, SubmitRefused, Unreadable
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.retry import keep_trying
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.python.environments import BeingBuilt, BuildFailed, check_build, wait_for_build

if TYPE_CHECKING:
    from airflow.sdk import Context


_TRIGGER_FAILURES_BORNE = 3
_MOST_BUILDS = 3


@dataclass(frozen=True, kw_only=True)
class Wait:
    """What a task goes on to wait for in the triggerer. Its ``entry`` of the state store comes back with the event."""

    entry: dict[str, Any] | None = None


@dataclass(frozen=True)
class JobWait(Wait):
    handle: JobHandle
    rules: Rules
    mask_file: str | None


@dataclass(frozen=True)
class TreeWait(Wait):
    directory: str
    this: Try
    node_id: int | None


@dataclass(frozen=True)
class Pause(Wait):
    """
    If the task is stopped meanwhile, the jobs with this ``key``, or its jobs in this ``tree``, are cancelled.

    With the directory of an environment's ``build``, it lasts until that is over.
    """

    seconds: float
    key: str | None = None
    tree: TreeWait | None = None
    build: str | None = None


@dataclass
class Step(ABC):
    """``event`` has the task's ``deadline`` and, in a later step, the trigger's news."""

    site: Site
    context: Context
    event: dict[str, Any]
    deferrable: bool
    log: Log

    @abstractmethod
    async def advance(self) -> Any:
        """Return a ``Wait`` or the task's value, or raise. After a pause or a build it is called again."""

    @property
    def is_resumed(self) -> bool:
        """Whether this try may have had jobs. It has none when it waits for a build."""
        return self.event.keys() != {"deadline"} and "build" not in self.event

    def pause(self, seconds: float) -> Pause:
        return Pause(seconds)

    @abstractmethod
    async def stop(self, why: StopReason) -> None:
        """Cancel the task's jobs, as far as that can be done now."""

    async def stop_despite_kill(self, why: StopReason) -> None:
        """A task that notices by itself that it was stopped is still killed a moment later, and nothing tries again."""
        stopping = asyncio.create_task(self.stop(why))
        try:
            await asyncio.shield(stopping)
        except asyncio.CancelledError:  # it comes only once
            await stopping

    async def advance_or_stop(self, why_stopped: Callable[[], StopReason]) -> Any:
        try:
            return await self._advance_while_wanted()
        except asyncio.CancelledError:
            await self.stop_despite_kill(why_stopped())
            raise

    async def _advance_while_wanted(self) -> Any:
        ti = self.context["ti"]
        try:
            if failure := self.event.get("trigger_failure"):
                await self._bear_trigger_failure(failure)
            if refusal := self.event.get("refused"):
                raise SubmitRefused(refusal, permanent=False)
            answer = await self._advance_with_pauses()
        except (JobError, AirflowSkipException):  # the verdict on jobs that have ended
            raise
        except Exception as error:
            if why := await self._why_stop_after(error):
                try:
                    await self.stop_despite_kill(why)
                except Exception as failure:
                    self.log.warning("Could not cancel the task's jobs: %s", failure)
            raise
        # Airflow refuses to defer a task that was cleared or marked meanwhile, and then calls no on_kill.
        if isinstance(answer, Wait) and await was_stopped(ti):
            raise asyncio.CancelledError
        return answer

    async def _why_stop_after(self, error: Exception) -> StopReason | None:
        """None leaves the jobs to the next try, or to ``reap``: not being able to watch one is no reason to end it."""
        ti = self.context["ti"]
        is_over = ti.try_number > ti.max_tries or is_futile_to_retry(error)
        if is_over and not isinstance(error, Unreadable):
            return StopReason.TASK_FAILED
        return StopReason.STOPPED if await was_stopped(ti) else None

    async def _bear_trigger_failure(self, failure: str) -> None:
        if await count_in_this_try(self.context, "trigger_failures") > _TRIGGER_FAILURES_BORNE:
            raise Unreadable(
                f"The task's trigger has failed {_TRIGGER_FAILURES_BORNE + 1} times. Its jobs are left alone, for the "
                f"next try or for `airflow batch reap`. {failure}"
            )
        self.log.warning("The task's trigger failed. Its jobs are left alone, and we wait again. %s", failure)

    async def _advance_with_pauses(self) -> Any:
        def pause(obstacle: TryLater | Outage, _: int) -> float:
            later = obstacle if isinstance(obstacle, TryLater) else TryLater.after(obstacle)
            self.log.warning("%s. Trying again in %.0f s.", str(later).rstrip("."), later.seconds)
            if self.deferrable and later.seconds >= SHORTEST_DEFERRAL_SECONDS:
                raise later
            return later.seconds

        try:
            return await keep_trying(self._advance_past_builds, (TryLater, Outage), pause)
        except TryLater as later:
            return self.pause(later.seconds)

    async def _advance_past_builds(self) -> Any:
        awaited = self.event.get("build")
        while True:
            if awaited:
                await check_build(self.site, awaited)
            try:
                return await self.advance()
            except BeingBuilt as pending:
                build = pending.build
                if build != awaited and await count_in_this_try(self.context, "builds") > _MOST_BUILDS:
                    raise BuildFailed(
                        f"{_MOST_BUILDS} builds of the environment were killed on {self.site.transport.host}, which "
                        "may end a user's processes when their session closes. Use python= with an interpreter that "
                        "has the packages, or container."
                    ) from None
                self.log.info("%s, and we wait for it", pending)
            if self.deferrable:
                return replace(self.pause(0), build=build)
            await wait_for_build(self.site, awaited := build, self.log)
