"""Many viewers, one look: at the scheduler's queue, and at anything else that is slow to load."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from airflow_provider_batch._model.errors import BatchError
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.status import JobStatus
from airflow_provider_batch._site.control import name_of
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.time_limit import within

Answer = TypeVar("Answer")

QUERY_SECONDS = 15.0
_LOAD_SECONDS = 90
_INTEREST_SECONDS = 60
_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class Glimpse:
    """
    :param at: the scheduler's clock
    :param jobs: by ``name_in_a_glimpse`` and then by job id. A submission that was not asked about has no entry.
    """

    at: float = 0
    jobs: Mapping[str | None, Mapping[str, JobStatus]] = field(default_factory=dict)
    problem: str = ""


def name_in_a_glimpse(handle: JobHandle) -> str:
    """Someone else's job has no key."""
    return handle.key or name_of(handle)


class SharedQueue:
    """Asks only while someone is looking, and then for all the submissions that anyone has looked at lately."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._wanted: dict[str | None, tuple[JobHandle, float]] = {}
        self._latest = Glimpse()
        self._query: asyncio.Task[None] | None = None
        self._next_at = -math.inf
        self._is_outdated = False

    async def glimpse(self, handles: Sequence[JobHandle]) -> Glimpse:
        if not handles:
            return Glimpse()
        now = time.monotonic()
        self._wanted |= {name_in_a_glimpse(handle): (handle, now) for handle in handles}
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
        else:  # the query that is under way may have been answered before that
            self._is_outdated = True

    async def _ask(self) -> None:
        self._is_outdated = True
        try:
            while self._is_outdated:
                self._is_outdated = False
                await self._ask_once()
        finally:
            self._next_at = time.monotonic() + max(QUERY_SECONDS, self._site.settings.poll_interval)

    async def _ask_once(self) -> None:
        oldest = time.monotonic() - _INTEREST_SECONDS
        self._wanted = {key: wanted for key, wanted in self._wanted.items() if wanted[1] > oldest}
        handles = {key: handle for key, (handle, _) in self._wanted.items()}
        try:
            snapshot = await self._site.scheduler.query(list(handles.values()))
            self._latest = Glimpse(snapshot.now, dict(zip(handles, snapshot.statuses, strict=True)))
        except BatchError as error:
            problem = f"The scheduler does not answer, so states may be out of date. {error}"
            self._latest = replace(self._latest, problem=problem)


@dataclass
class _Entry:
    task: asyncio.Task[Any]
    expires: float = math.inf


class Recent:
    """Answers, and failures, that stay good for ``seconds``. Those who ask meanwhile wait for the same load."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._entries: dict[Hashable, _Entry] = {}

    async def get(self, key: Hashable, load: Callable[[], Awaitable[Answer]]) -> Answer:
        now = time.monotonic()
        self._entries = {name: entry for name, entry in self._entries.items() if entry.expires > now}
        if key not in self._entries:
            entry = self._entries[key] = _Entry(asyncio.create_task(within(_LOAD_SECONDS, load())))
            entry.task.add_done_callback(lambda _: self._start_ageing(entry))
        answer: Answer = await asyncio.shield(self._entries[key].task)  # one viewer's leaving is not the others'
        return answer

    def forget(self) -> None:
        self._entries = {}

    def _start_ageing(self, entry: _Entry) -> None:
        entry.expires = time.monotonic() + self._seconds
