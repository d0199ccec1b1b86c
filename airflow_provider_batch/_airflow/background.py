"""Runs the async core from synchronous code."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

Answer = TypeVar("Answer")

_CLEAN_UP_SECONDS = 60


class Background(Generic[Answer]):
    """
    A coroutine on an event loop and a thread of its own.

    Airflow raises time-outs and calls ``on_kill`` from signal handlers on the main thread, where an event loop would
    swallow the first and be blocked by the second. The caller may also have a loop running already.
    """

    def __init__(self, work: Coroutine[Any, Any, Answer]) -> None:
        self._answer: Future[Answer] = Future()
        self._task: Future[asyncio.Task[Answer]] = Future()
        self._has_ended = threading.Event()
        self._is_interrupted = False
        self.interrupted_by: BaseException | None = None
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=(self._run, work), daemon=True)
        self._thread.start()

    def _run(self, work: Coroutine[Any, Any, Answer]) -> None:
        async def main() -> Answer:
            self._task.set_result(task := asyncio.create_task(work))
            return await task

        try:
            self._answer.set_result(asyncio.run(main()))
        except BaseException as error:
            self._answer.set_exception(error)
        self._has_ended.set()

    def result(self) -> Answer:
        """Raises ``asyncio.CancelledError`` after ``interrupt``."""
        try:
            self._has_ended.wait()
        except BaseException as interruption:
            self.interrupted_by = interruption
            self.interrupt()
            raise
        return self._answer.result()

    def interrupt(self) -> None:
        """Cancel the coroutine, and wait for it to clean up."""
        if not self._is_interrupted:
            self._is_interrupted = True
            task = self._task.result()
            with contextlib.suppress(RuntimeError):  # its loop has closed
                task.get_loop().call_soon_threadsafe(task.cancel)
        self._thread.join(_CLEAN_UP_SECONDS)
