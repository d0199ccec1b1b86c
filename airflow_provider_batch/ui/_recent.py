"""Many viewers, one look."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from airflow_provider_batch._transport.time_limit import within

Answer = TypeVar("Answer")

_LOAD_SECONDS = 90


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
