"""One stay of a task in a worker: from ``execute`` or a trigger's event to a deferral or the end."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_batch._airflow.defaults import SHORTEST_DEFERRAL_SECONDS
from airflow_provider_batch._airflow.ownership import was_stopped
from airflow_provider_batch._airflow.task import count_in_this_try
from airflow_provider_batch._airflow.verdicts import is_futile_to_retry
from airflow_provider_batch._model.errors import JobError, Outage, Unreadable
from airflow_provider_batch._supervision.log import Log
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._supervision.stop import (
    StopReason,
)
from airflow_provider_batch._supervision.submit_retries import Later
from airflow_provider_batch.triggers.batch import BatchPauseTrigger

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_batch.triggers._base import BaseBatchTrigger


_TRIGGER_FAILURES_BORNE = 3


@dataclass(frozen=True)
class Deferral:
    trigger: BaseBatchTrigger


@dataclass
class Leg(ABC):
    """``event`` has the task's ``deadline`` and, on a later leg, the trigger's news."""

    site: Site
    context: Context
    event: dict[str, Any]
    deferrable: bool
    log: Log

    @abstractmethod
    async def advance(self) -> Any:
        """Return a ``Deferral`` or the task's value, or raise. After ``Later`` or ``Outage`` it is called again."""

    @property
    def key_in_queue(self) -> str | None:
        """The key of jobs to cancel if the task is stopped during a pause."""
        return None

    @abstractmethod
    async def abandon(self, why: StopReason) -> None:
        """Cancel the task's jobs, as far as that can be done now."""

    async def abandon_despite_kill(self, why: StopReason) -> None:
        """A task that notices by itself that it was stopped is still killed a moment later, and nothing tries again."""
        abandoning = asyncio.create_task(self.abandon(why))
        try:
            await asyncio.shield(abandoning)
        except asyncio.CancelledError:  # it comes only once
            await abandoning

    async def advance_or_abandon(self, why_stopped: Callable[[], StopReason]) -> Any:
        try:
            return await self._advance_while_wanted()
        except asyncio.CancelledError:
            await self.abandon_despite_kill(why_stopped())
            raise

    async def _advance_while_wanted(self) -> Any:
        ti = self.context["ti"]
        try:
            if failure := self.event.get("trigger_failure"):
                await self._bear_trigger_failure(failure)
            answer = await self._advance_with_pauses()
        except (JobError, AirflowSkipException):  # the verdict on jobs that have ended
            raise
        except Exception as error:
            if why := await self._why_stop_after(error):
                try:
                    await self.abandon_despite_kill(why)
                except Exception as failure:
                    self.log.warning("Could not cancel the task's jobs: %s", failure)
            raise
        # Airflow refuses to defer a task that was cleared or marked meanwhile, and then calls no on_kill.
        if isinstance(answer, Deferral) and await was_stopped(ti):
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
        while True:
            try:
                return await self.advance()
            except (Later, Outage) as obstacle:
                later = obstacle if isinstance(obstacle, Later) else Later.after(obstacle)
            self.log.warning("%s. Trying again in %.0f s.", str(later).rstrip("."), later.seconds)
            if self.deferrable and later.seconds >= SHORTEST_DEFERRAL_SECONDS:
                pause = (later.seconds, self.key_in_queue, self.event["deadline"])
                return Deferral(BatchPauseTrigger.lasting(self.site.settings.conn_id, *pause))
            await asyncio.sleep(later.seconds)
