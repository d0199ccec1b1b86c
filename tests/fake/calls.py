"""Every call that a process makes to the world outside: counted, and failed or crashed at a test's order."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tests.fake.clock import Clock, Process


class Call(NamedTuple):
    at: float
    process: str
    name: str


@dataclass
class _Fault:
    error: Exception
    times: float
    is_after: bool


class Calls:
    """
    Names are those of the scheduler's methods, ``write``, ``shell`` and ``stream`` on the submit host, and
    ``store`` and ``xcom`` in Airflow. ``read`` can fail too, but is not in ``made``.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.made: list[Call] = []
        self.crashed: list[Call] = []
        self._faults: dict[str, _Fault] = {}
        self._crashes: set[tuple[int, bool]] = set()

    def fail(self, name: str, error: Exception, times: float = 1, *, after: bool = False) -> None:
        """With ``after``, the call takes effect and its reply is lost."""
        self._faults[name] = _Fault(error, times, after)

    def mend(self, name: str) -> None:
        del self._faults[name]

    def crash(self, number: int, *, after: bool) -> None:
        """Kill whoever makes the call that gets this place in ``made``."""
        self._crashes.add((number, after))

    def times_of(self, name: str) -> list[float]:
        return [call.at for call in self.made if call.name == name]

    @contextlib.contextmanager
    def around(self, name: str) -> Iterator[None]:
        process, number = self._clock.current, None
        assert process, f"{name} was called from outside any process"
        process.check_alive()
        if name != "read":
            number = len(self.made)
            self.made.append(Call(self._clock.now, process.name, name))
        self._strike(process, name, number, is_after=False)
        yield
        self._strike(process, name, number, is_after=True)

    def _strike(self, process: Process, name: str, number: int | None, *, is_after: bool) -> None:
        if number is not None and (number, is_after) in self._crashes:
            self.crashed.append(self.made[number])
            process.kill()
            process.check_alive()
        if (fault := self._faults.get(name)) and fault.times > 0 and fault.is_after == is_after:
            fault.times -= 1
            raise fault.error.with_traceback(None)
