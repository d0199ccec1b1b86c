"""The one thing a transport does: run an argv on the submit host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence

from airflow_provider_batch._model.errors import Unreachable
from airflow_provider_batch._transport.framing import Frame
from airflow_provider_batch._transport.process import Completed
from airflow_provider_batch._transport.streaming import Flow

DEFAULT_TIMEOUT = 60.0
STALL_TIMEOUT = 300.0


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
        return self._answer(frame, raw, argv)

    async def stream(
        self,
        argv: Sequence[str],
        *,
        source: Iterable[bytes] = (),
        sink: Callable[[bytes], object] = len,
        timeout: float = STALL_TIMEOUT,
    ) -> Completed:
        """
        Like ``run``, for any amount of data: stdin comes from ``source``, and stdout goes to ``sink``.

        Both may block, and what they raise ends the command. The sink may get noise from a logout at the end.

        :param timeout: how long no byte may move
        """
        frame = Frame()
        flow = Flow(frame.mark.encode(), iter(source), sink)
        raw = await self._stream(frame.request(argv, {}, None, None), flow, timeout, f"A copy on {self.host}")
        return self._answer(frame, raw, argv)

    def _answer(self, frame: Frame, raw: Completed, argv: Sequence[str]) -> Completed:
        if (answer := frame.answer(raw)) is None:
            said = raw.err.replace(frame.mark, "")[-500:] or f"exit code {raw.returncode}"
            raise Unreachable(f"The shell on {self.host} ended before {argv[0]} had finished: {said}")
        return answer

    def _limited(self, argv: Sequence[str], timeout: float) -> Sequence[str]:
        """Wrap the command, where ending our own process would not end it. Our own limit must come first."""
        return argv

    @abstractmethod
    async def _exchange(self, request: bytes, timeout: float, what: str) -> Completed:
        """Run ``BOOTSTRAP`` in bash on the submit host, with ``request`` as its stdin."""

    @abstractmethod
    async def _stream(self, request: bytes, flow: Flow, timeout: float, what: str) -> Completed:
        """The same, through ``stream_process``."""
