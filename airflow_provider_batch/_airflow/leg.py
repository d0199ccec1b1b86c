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
from airflow_provider_batch._model.errors import InvalidInput, JobError, Outage
from airflow_provider_batch._supervision.log import Log
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._supervision.submit_retries import Later
from airflow_provider_batch.triggers.batch import BatchPauseTrigger

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_batch.triggers._base import BaseBatchTrigger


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
    async def abandon(self, reason: str) -> None:
        """Cancel the task's jobs, as far as that can be done now."""

    async def abandon_despite_kill(self, reason: str) -> None:
        """A task that notices by itself that it was stopped is still killed a moment later, and nothing tries again."""
        abandoning = asyncio.create_task(self.abandon(reason))
        try:
            await asyncio.shield(abandoning)
        except asyncio.CancelledError:  # it comes only once
            await abandoning

    async def advance_or_abandon(self, why_stopped: Callable[[], str]) -> Any:
        try:
            return await self._advance_while_wanted()
        except asyncio.CancelledError:
            await self.abandon_despite_kill(why_stopped())
            raise

    async def _advance_while_wanted(self) -> Any:
        ti = self.context["ti"]
        try:
            answer = await self._advance_with_pauses()
        except (JobError, AirflowSkipException):  # the verdict on jobs that have ended
            raise
        except Exception as error:
            is_last_try = isinstance(error, InvalidInput) or ti.try_number > ti.max_tries
            if is_last_try or await was_stopped(ti):  # otherwise the next try adopts the jobs
                try:
                    await self.abandon_despite_kill("its task failed or was stopped in Airflow")
                except Exception as failure:
                    self.log.warning("Could not cancel the task's jobs: %s", failure)
            raise
        # Airflow refuses to defer a task that was cleared or marked meanwhile, and then calls no on_kill.
        if isinstance(answer, Deferral) and await was_stopped(ti):
            raise asyncio.CancelledError
        return answer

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
