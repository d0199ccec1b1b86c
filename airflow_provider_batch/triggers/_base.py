"""What every trigger of ours does about time limits, kills and hand-overs."""

from __future__ import annotations

import asyncio
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_provider_batch._airflow.connections import shared_site
from airflow_provider_batch._airflow.defaults import SHORTEST_DEFERRAL_SECONDS
from airflow_provider_batch._airflow.ownership import is_still_wanted
from airflow_provider_batch._jobs.stop import StopReason
from airflow_provider_batch._model.stored import check_version
from airflow_provider_batch._site.retry import jittered_delay, keep_trying
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.time_limit import within

VERSION = 1
_STOP_SECONDS = 3600
_TIMEOUT_CANCEL_SECONDS = 30

# The event loop keeps only weak references to tasks.
_stopping: set[asyncio.Task[None]] = set()


class BaseBatchTrigger(BaseTrigger):
    """
    Fires one event: ``{"version", "deadline"}`` with either ``timed_out`` or what ``wait`` returned.

    :param work: what to wait for, as plain JSON with no secret in it
    :param deadline: epoch seconds at which the task times out. Airflow does not time a deferred task itself.
    """

    def __init__(
        self, conn_id: str, work: dict[str, Any], deadline: float | None = None, version: int = VERSION
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.conn_id, self.work, self.deadline, self.version = conn_id, work, deadline, version

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"conn_id": self.conn_id, "work": self.work, "deadline": self.deadline, "version": self.version}
        return f"{type(self).__module__}.{type(self).__qualname__}", arguments

    @abstractmethod
    async def wait(self, site: Site) -> dict[str, Any]:
        """Wait through any outage. Being cancelled must leave the jobs alone: the triggerer may only be restarting."""

    @abstractmethod
    async def stop(self, site: Site, why: StopReason) -> None:
        """Cancel the jobs, or raise ``Outage``."""

    async def run(self) -> AsyncIterator[TriggerEvent]:
        earliest = time.monotonic() + SHORTEST_DEFERRAL_SECONDS
        try:
            news = await self._wait_until_deadline()
        except Exception:  # a failure resumes the task too
            await self._let_the_executor_catch_up(earliest)
            raise
        await self._let_the_executor_catch_up(earliest)
        yield TriggerEvent({"version": VERSION, "deadline": self.deadline, **news})

    async def _let_the_executor_catch_up(self, until: float) -> None:
        if self.task_instance is not None:  # under dag.test() there is none, and no executor to race with
            await asyncio.sleep(until - time.monotonic())

    async def _wait_until_deadline(self) -> dict[str, Any]:
        check_version({"version": self.version}, VERSION, "a deferred task")
        limit = self.deadline and self.deadline - time.time()
        try:
            return await within(limit, self._connect_and_wait())
        except TimeoutError:
            if self.deadline is None or time.time() < self.deadline - 1:  # not ours
                raise
        stopping = _detached(self._stop_despite_outages(StopReason.TIMED_OUT))
        await asyncio.wait([stopping], timeout=_TIMEOUT_CANCEL_SECONDS)
        return {"timed_out": True}

    async def _connect_and_wait(self) -> dict[str, Any]:
        return await self.wait(await shared_site(self.conn_id, self.log))

    async def on_kill(self) -> None:
        await asyncio.wait([_detached(self._stop_unless_wanted())])

    async def is_wanted(self) -> bool:
        """Whether a killed trigger leaves the jobs alone."""
        return await is_still_wanted(self.task_instance)

    async def _stop_unless_wanted(self) -> None:
        def pause(error: Exception, failures: int) -> float:
            self.log.warning("Airflow does not say whether the task still wants its job: %s", error)
            return jittered_delay(failures, first=2)

        if await keep_trying(self.is_wanted, Exception, pause):
            self.log.info("The task has gone on without this trigger, so the job is left alone")
        else:
            await self._stop_despite_outages(StopReason.STOPPED)

    async def _stop_despite_outages(self, why: StopReason) -> None:
        site = await shared_site(self.conn_id, self.log)
        await site.retry_outages(lambda: self.stop(site, why), self.log)


def _detached(work: Awaitable[None]) -> asyncio.Task[None]:
    """A task of its own, which outlasts Airflow's patience with ``on_kill`` when the site is down."""
    task = asyncio.create_task(within(_STOP_SECONDS, work))
    _stopping.add(task)
    task.add_done_callback(_stopping.discard)
    return task
