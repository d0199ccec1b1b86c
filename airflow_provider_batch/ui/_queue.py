"""The one scheduler query that all viewers of a connection share."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from airflow_provider_batch._model.errors import BatchError
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.status import JobStatus
from airflow_provider_batch._site.site import Site

QUERY_SECONDS = 15.0
_INTEREST_SECONDS = 60
_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class Glimpse:
    """
    :param at: the scheduler's clock
    :param jobs: by key and then by job id. A submission that was not asked about has no entry.
    """

    at: float = 0
    jobs: Mapping[str | None, Mapping[str, JobStatus]] = field(default_factory=dict)
    problem: str = ""


class SharedQueue:
    """Asks only while someone is looking, and then for all the submissions that anyone has looked at lately."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._wanted: dict[str | None, tuple[JobHandle, float]] = {}
        self._latest = Glimpse()
        self._query: asyncio.Task[None] | None = None
        self._next_at = -math.inf

    async def glimpse(self, handles: Sequence[JobHandle]) -> Glimpse:
        if not handles:
            return Glimpse()
        now = time.monotonic()
        self._wanted |= {handle.key: (handle, now) for handle in handles}
        if now >= self._next_at:
            self._next_at = math.inf
            self._query = asyncio.create_task(self._ask())
        if self._query:  # a frozen scheduler must not keep the files from being shown
            await asyncio.wait([self._query], timeout=_PATIENCE_SECONDS)
        return self._latest

    def hurry(self) -> None:
        """Someone has acted on a job, and wants to see the effect."""
        if self._next_at < math.inf:
            self._next_at = -math.inf

    async def _ask(self) -> None:
        oldest = time.monotonic() - _INTEREST_SECONDS
        self._wanted = {key: wanted for key, wanted in self._wanted.items() if wanted[1] > oldest}
        handles = {key: handle for key, (handle, _) in self._wanted.items()}
        try:
            snapshot = await self._site.scheduler.query(list(handles.values()))
            self._latest = Glimpse(snapshot.now, dict(zip(handles, snapshot.statuses, strict=True)))
        except BatchError as error:
            self._latest = Glimpse(problem=f"The scheduler does not answer, so states may be out of date. {error}")
        finally:
            self._next_at = time.monotonic() + max(QUERY_SECONDS, self._site.settings.poll_interval)
