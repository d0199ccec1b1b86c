"""
The one thing a transport does: run an argv on the submit host, and tell its answer from login noise.

The login shell sees only ``BOOTSTRAP``, which is the same every time and valid in sh, csh and fish alike.
Arguments and variables follow on stdin, so they need no second quoting and have no length limit.
"""

from __future__ import annotations

import secrets
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from airflow_provider_batch._model.errors import Unreachable
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._transport.process import Completed
from airflow_provider_batch._transport.streaming import Flow

# In a UTF-8 locale, `read` can drop a byte from text that is not UTF-8.
BOOTSTRAP = 'while read -r l; do if [ "$l" = BEGIN ]; then LC_ALL=C IFS= read -r -d "" s; eval "$s"; exit; fi; done'
# A start-up file that reads a few lines of stdin eats these in place of ours.
_PADDING = "\n" * 16

DEFAULT_TIMEOUT = 60.0
STALL_TIMEOUT = 300.0


@dataclass(frozen=True)
class Frame:
    mark: str = field(default_factory=lambda: secrets.token_hex(12))

    def request(self, argv: Sequence[str], env: Mapping[str, str | None], cwd: str | None, setup: str | None) -> bytes:
        """The bytes to send before the command's own stdin."""
        # A trace left on by the set-up would print our marks, and the variables, which may be secrets.
        lines = [f"{{ eval {shlex.quote(setup)}; set +euvx; }} </dev/null >&2"] if setup else []
        lines += [f"printf %s {self.mark}", f"printf %s {self.mark} >&2"]
        for name, value in env.items():
            if value is not None:
                lines.append(f"export {name}={shlex.quote(value)}")
            else:
                lines.append(f"unset ${{!{name[:-1]}@}}" if name.endswith("*") else f"unset {name}")
        lines.append((f"cd -- {shlex.quote(cwd)} && " if cwd else "") + shlex.join(argv))
        lines.append(f"printf '{self.mark}%d{self.mark}' $? >&2")
        return to_bytes(f"{_PADDING}BEGIN\n" + "\n".join(lines) + "\0")

    def answer(self, raw: Completed) -> Completed | None:
        """The command's own output and exit code, or None if it was not seen to finish."""
        mark = self.mark.encode()
        _, began, stdout = raw.stdout.partition(mark)
        parts = raw.stderr.rsplit(mark, 3)
        if raw.returncode != 0 or not began or len(parts) != 4 or not parts[2].isdigit():
            return None
        return Completed(int(parts[2]), stdout, parts[1])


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
