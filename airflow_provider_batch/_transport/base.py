"""The one thing a transport does: run an argv on the submit host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._transport.framing import Frame
from airflow_provider_batch._transport.process import Completed

DEFAULT_TIMEOUT = 60.0
_TIMED_OUT = 124  # from timeout(1)


class Transport(ABC):
    def __init__(self, host: str, login_setup: str | None) -> None:
        self.host = host
        self._login_setup = login_setup

    async def run(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        env: Mapping[str, str | None] | None = None,
        cwd: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        setup: bool = True,
    ) -> Completed:
        """
        Return the command's exit code and output; a missing program gives 127.

        :param env: variables to set, in order; they never show in a process list. None unsets one,
            and ``{"SQUEUE_*": None}`` unsets all with that prefix.
        :param setup: run the connection's ``login_setup`` first
        :raises Outage: the command was not seen to finish. It may have run all the same.
        """
        frame = Frame()
        request = frame.request(self._limited(argv, timeout), env or {}, cwd, self._login_setup if setup else None)
        raw = await self._exchange(request + stdin, timeout, f"{argv[0]} on {self.host}")
        if (answer := frame.answer(raw)) is None:
            said = raw.err.replace(frame.mark, "")[-500:] or f"exit code {raw.returncode}"
            raise Outage(f"The shell on {self.host} ended before {argv[0]} had finished: {said}")
        if answer.returncode == _TIMED_OUT:
            raise Outage(f"{argv[0]} on {self.host} gave no answer within {timeout:g} s")
        return answer

    def _limited(self, argv: Sequence[str], timeout: float) -> Sequence[str]:
        """Wrap the command, where ending our own process would not end it."""
        return argv

    @abstractmethod
    async def _exchange(self, request: bytes, timeout: float, what: str) -> Completed:
        """Run ``BOOTSTRAP`` in bash on the submit host, with ``request`` as its stdin."""
