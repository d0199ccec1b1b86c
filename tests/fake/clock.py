"""
Virtual time, and the processes that live in it.

A process is a thread, with whatever event loops it starts. Only one runs at a time, and time passes only when it
waits, so an hour costs nothing and every run takes the same course.
"""

from __future__ import annotations

import asyncio
import datetime
import heapq
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import pytest

EPOCH = 1_800_000_000.0
_STUCK_SECONDS = 120  # real ones
_TICK = 1e-6  # each turn of a loop takes this long, or code that waits for a moment to have passed would spin


class Clock:
    """``now`` is the seconds since it was made. ``current`` is the process whose turn it is."""

    def __init__(self) -> None:
        self.now = 0.0
        self.current: Process | None = None
        self.processes: dict[Process, None] = {}
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def install(self, monkeypatch: pytest.MonkeyPatch, package: str) -> None:
        """``datetime.now`` follows only in those modules of ``package`` that are imported by now."""

        class Datetime(datetime.datetime):
            @classmethod
            def now(cls, tz: datetime.tzinfo | None = None) -> Any:
                return datetime.datetime.fromtimestamp(time.time(), tz)

        monkeypatch.setattr(time, "time", lambda: EPOCH + self.now)
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(asyncio.events, "new_event_loop", lambda: _Loop(self))
        monkeypatch.setattr(asyncio, "wrap_future", lambda future: asyncio.ensure_future(_result_of(future)))
        for name, module in list(sys.modules.items()):
            if name.startswith(package) and vars(module).get("datetime") is datetime.datetime:
                monkeypatch.setattr(module, "datetime", Datetime)

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))

    def run(self, seconds: float, until: Callable[[], object] = bool) -> bool:
        """Let time pass, but no longer than until the condition holds. Return whether it does."""
        end = self.now + seconds
        while not until():
            if not self._agenda or self._agenda[0][0] > end:
                self.now = max(self.now, end)
                return False
            moment, _, action = heapq.heappop(self._agenda)
            self.now = max(self.now, moment)
            action()
        return True


class Process:
    """Runs ``work``, and then ``on_end`` on the clock's thread. ``answer`` has what it returned or raised."""

    def __init__(
        self, clock: Clock, name: str, work: Callable[[], Any], on_end: Callable[[Process], object] = id
    ) -> None:
        self.name, self.is_killed = name, False
        self.answer: Future[Any] = Future()
        self._clock, self._on_end = clock, on_end
        self._may_run, self._has_paused = threading.Semaphore(0), threading.Semaphore(0)
        self._turn = 0
        self._woken = threading.Event()
        clock.processes[self] = None
        threading.Thread(target=self._live, args=(work,), name=name, daemon=True).start()
        self.wake()

    def kill(self) -> None:
        """As by SIGKILL. Its code is unwound, but ``check_alive`` keeps that from having any effect."""
        self.is_killed = True
        self.wake()

    def check_alive(self) -> None:
        if self.is_killed:
            raise asyncio.CancelledError

    def signal(self, handler: Callable[[], object]) -> None:
        """Run a handler that wakes the process's loop, and may then wait for that loop to end."""

        def handle() -> None:
            handler()
            self._woken.set()

        self._woken.clear()
        threading.Thread(target=handle, daemon=True).start()
        self._woken.wait(_STUCK_SECONDS)

    def wake(self, seconds: float = 0) -> None:
        turn = self._turn
        self._clock.after(seconds, lambda: self._resume(turn))
        self._woken.set()

    def pause(self, seconds: float) -> None:
        """From the process itself. It goes on early if it is woken."""
        if seconds < math.inf:
            self.wake(seconds)
        self._has_paused.release()
        self._may_run.acquire()

    def _live(self, work: Callable[[], Any]) -> None:
        self._may_run.acquire()
        try:
            self.check_alive()
            self.answer.set_result(work())
        except BaseException as error:
            self.answer.set_exception(error)
        self._has_paused.release()

    def _resume(self, turn: int) -> None:
        if turn != self._turn or self.answer.done():
            return
        self._turn += 1
        self._clock.current, began = self, self._clock.now
        self._may_run.release()
        if not self._has_paused.acquire(timeout=_STUCK_SECONDS):
            raise TimeoutError(f"{self.name} blocks on something that is not on the virtual clock")
        self._clock.current = None
        if self.is_killed:  # asyncio unwinds its tasks in no set order, and so in more or fewer turns
            self._clock.now = began
        if self.answer.done():
            del self._clock.processes[self]
            self._on_end(self)


class _Loop(asyncio.BaseEventLoop):
    """Has no sockets, pipes or threads. It is its own selector."""

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        assert clock.current, "On the virtual clock, an event loop needs a Process"
        self._clock, self._process, self._selector = clock, clock.current, self

    def select(self, timeout: float | None) -> list[object]:
        self._clock.now += _TICK
        if timeout != 0 and not self._process.is_killed:
            self._process.pause(math.inf if timeout is None else timeout)
        if self._process.is_killed and timeout != 0:
            for task in asyncio.all_tasks(self):
                task.cancel()
        return []

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except asyncio.CancelledError:
            future.cancel()
        except Exception as error:
            future.set_exception(error)
        return future

    def _process_events(self, events: list[object]) -> None:
        pass

    def _write_to_self(self) -> None:
        self._process.wake()


async def _result_of(future: Future[Any]) -> Any:
    """A real thread takes no virtual time."""
    return future.result(_STUCK_SECONDS)
