"""Trying again: the one loop, and how long it waits."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

Answer = TypeVar("Answer")

LONGEST_SECONDS = 60.0


async def keep_trying(
    call: Callable[[], Awaitable[Answer]],
    errors: type[Exception] | tuple[type[Exception], ...],
    pause: Callable[[Any, int], float],
) -> Answer:
    """``pause`` is given each error and how many there have been. It returns the seconds to wait, or raises."""
    failures = 0
    while True:
        try:
            return await call()
        except errors as error:
            seconds = pause(error, failures := failures + 1)
        await asyncio.sleep(seconds)


def jittered_delay(failures: int, first: float, longest: float = LONGEST_SECONDS) -> float:
    return max(first, min(longest, first * 1.5 ** min(failures - 1, 30)) * random.uniform(0.75, 1))


class SharedBackoff:
    """All who meet the same outage try again at the same moment, so that their calls merge into one."""

    def __init__(self) -> None:
        self._failures = 0
        self._retry_at = 0.0

    def delay(self) -> float:
        now = time.monotonic()
        if now >= self._retry_at:
            self._failures += 1
            self._retry_at = now + jittered_delay(self._failures, first=2)
        return self._retry_at - now

    def reset(self) -> None:
        self._failures = 0
