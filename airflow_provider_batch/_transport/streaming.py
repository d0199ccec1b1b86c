"""One command with any amount of input and output, in constant memory."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._transport.process import Completed, feed, started

CHUNK_BYTES = MIB
_KEPT_STDERR_BYTES = 32 * 1024


@dataclass(frozen=True)
class Flow:
    """
    ``source`` and ``sink`` may block: they are used in threads, and not before ``mark`` has come on stdout.

    :param mark: shows that the command has begun. What comes before it is login noise.
    """

    mark: bytes
    source: Iterator[bytes]
    sink: Callable[[bytes], object]


async def stream_process(
    argv: Sequence[str], flow: Flow, *, stdin: bytes, env: Mapping[str, str] | None = None, timeout: float, what: str
) -> Completed:
    """``timeout`` is for a time in which no byte moves. The answer's stdout is the mark alone, if that came."""
    pipe = asyncio.subprocess.PIPE
    async with started(argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, limit=CHUNK_BYTES) as process:
        pump = _Pump(process, flow)
        sending = asyncio.ensure_future(pump.send(stdin))
        needed = [asyncio.ensure_future(each) for each in (pump.receive(), pump.listen(), process.wait())]
        pending = {sending, *needed}
        try:
            while pending - {sending}:
                if (left := pump.moved_at + timeout - time.monotonic()) <= 0:
                    raise Outage(f"{what} made no progress for {timeout:g} s")
                done, pending = await asyncio.wait(pending, timeout=left, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
        finally:
            for task in pending:
                task.cancel()
            await asyncio.gather(sending, *needed, return_exceptions=True)
        return Completed(await process.wait(), flow.mark if pump.begun.is_set() else b"", pump.stderr)


class _Pump:
    def __init__(self, process: asyncio.subprocess.Process, flow: Flow) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._stdin, self._stdout, self._stderr, self._flow = process.stdin, process.stdout, process.stderr, flow
        self.begun = asyncio.Event()
        self.moved_at = time.monotonic()
        self.stderr = b""

    async def send(self, request: bytes) -> None:
        feed(self._stdin, request)
        await self.begun.wait()
        with contextlib.suppress(ConnectionError):  # the command stopped reading, and its exit code says why
            while (chunk := await asyncio.to_thread(next, self._flow.source, None)) is not None:
                feed(self._stdin, chunk)
                await self._stdin.drain()
                self.moved_at = time.monotonic()
        self._stdin.close()

    async def receive(self) -> None:
        mark, noise = self._flow.mark, b""
        while chunk := await self._stdout.read(CHUNK_BYTES):
            if not self.begun.is_set():
                noise, found, chunk = (noise[-len(mark) :] + chunk).partition(mark)
                if found:
                    self.begun.set()
            if chunk:
                await asyncio.to_thread(self._flow.sink, chunk)
            self.moved_at = time.monotonic()

    async def listen(self) -> None:
        """Keeps both ends of stderr, where the marks are."""
        while chunk := await self._stderr.read(CHUNK_BYTES):
            self.stderr += chunk
            if len(self.stderr) > 2 * _KEPT_STDERR_BYTES:
                self.stderr = self.stderr[:_KEPT_STDERR_BYTES] + self.stderr[-_KEPT_STDERR_BYTES:]
