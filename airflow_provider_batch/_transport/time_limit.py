"""A time limit on anything awaitable."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

Answer = TypeVar("Answer")


async def within(seconds: float | None, work: Awaitable[Answer]) -> Answer:
    """Raises ``TimeoutError``. Before Python 3.12, ``asyncio.wait_for`` can swallow a cancellation of its caller."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        is_late = task.cancel()
        if is_late:
            await asyncio.wait([task])
    if is_late and task.cancelled():
        raise TimeoutError
    return task.result()
