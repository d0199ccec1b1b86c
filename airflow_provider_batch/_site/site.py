"""One connection, as one event loop uses it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property
from typing import Any

from airflow_provider_batch._model.errors import NotThere
from airflow_provider_batch._site.access import Access, Answer
from airflow_provider_batch._site.batcher import shared_task
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.poller import Poller
from airflow_provider_batch._site.retry import jittered_delay, keep_trying


class Site(Access):
    """Access to a connection, and the one poller that all who wait on it share."""

    @cached_property
    def poller(self) -> Poller:
        return Poller(self)

    async def await_files(self, look: Callable[[], Awaitable[Answer]], log: Log) -> Answer:
        """Look again after ``NotThere``, for as long as the connection's ``file_wait``."""
        deadline = time.monotonic() + self.settings.file_wait

        def pause(missing: NotThere, failures: int) -> float:
            if (left := deadline - time.monotonic()) <= 0:
                missing.args = (f"{missing} We waited for {self.settings.file_wait:g} s, the connection's file_wait.",)
                raise missing
            if failures == 1:
                log.info("%s Waiting for the file system, for %.0f s at most.", missing, left)
            return min(left, jittered_delay(failures, first=0.5, longest=5))

        return await keep_trying(look, NotThere, pause)

    @cached_property
    def _loose_ends(self) -> set[asyncio.Task[None]]:
        return set()

    def see_through(self, work: Coroutine[Any, Any, None]) -> None:
        """Finish something for a caller that has been cancelled. Closing the site waits for it."""
        self._loose_ends.add(task := shared_task(work))
        task.add_done_callback(self._loose_ends.discard)

    async def __aenter__(self) -> Site:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._loose_ends:
            await asyncio.wait(self._loose_ends)
        await self.scheduler.close()
