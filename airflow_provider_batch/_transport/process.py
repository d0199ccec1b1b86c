"""Run one process on this machine, with a time limit, and never leave it behind."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_provider_batch._model.errors import MissingCommand, Outage
from airflow_provider_batch._transport.time_limit import within

_CREATION_SECONDS = 0.2


@dataclass(frozen=True)
class Completed:
    """A command that has ended: its ``returncode``, and its ``stdout`` and ``stderr`` as bytes."""

    returncode: int
    stdout: bytes
    stderr: bytes

    @property
    def out(self) -> str:
        """stdout as text."""
        return self.stdout.decode(errors="replace")

    @property
    def err(self) -> str:
        """stderr as text, without white space at its ends."""
        return self.stderr.decode(errors="replace").strip()

    @property
    def was_not_found(self) -> bool:
        """The shell could not find the program."""
        return self.returncode == 127


async def spawn(*argv: str, **options: Any) -> asyncio.subprocess.Process:
    """
    ``create_subprocess_exec``, safe to cancel.

    A loop that shuts down cancels all tasks, also asyncio's own that connects a new process's pipes. The creation
    then waits for those pipes for ever, unless it is cancelled a second time.
    """
    creation = asyncio.ensure_future(asyncio.create_subprocess_exec(*argv, **options))
    try:
        return await asyncio.shield(creation)
    except asyncio.CancelledError:
        # In callbacks, since this task may be cancelled again.
        creation.add_done_callback(_kill_if_created)
        creation.get_loop().call_later(_CREATION_SECONDS, _keep_cancelling, creation)
        await asyncio.wait([creation])
        if not (creation.cancelled() or creation.exception()):
            await creation.result().wait()
        raise


def _keep_cancelling(creation: asyncio.Future[Any]) -> None:
    if creation.cancel():
        creation.get_loop().call_later(_CREATION_SECONDS, _keep_cancelling, creation)


def _kill_if_created(creation: asyncio.Future[asyncio.subprocess.Process]) -> None:
    if not (creation.cancelled() or creation.exception()):
        _kill(creation.result())


@contextlib.asynccontextmanager
async def started(argv: Sequence[str], **options: Any) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start ``argv`` in a session of its own, and kill that session's group if the block does not see it end."""
    try:
        process = await spawn(*argv, start_new_session=True, **options)
    except FileNotFoundError:
        raise MissingCommand(f"{argv[0]} is not installed on this Airflow host, or not on its PATH.") from None
    except OSError as error:
        raise Outage(f"Could not start {argv[0]}: {error}") from error
    has_ended = False
    try:
        yield process
        has_ended = process.returncode is not None  # after an error, its children may live on without it
    finally:
        if not has_ended:
            _kill(process)
            await process.wait()


def _kill(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    # An ssh master holds its client's pipes open, and asyncio would wait for them to close.
    process._transport.close()  # type: ignore[attr-defined]


def feed(stdin: asyncio.StreamWriter, data: bytes) -> None:
    """Drop what a process can no longer read, as asyncio's own loop does. uvloop, as in the API server, would raise."""
    if not stdin.is_closing():
        stdin.write(data)


async def run_process(
    argv: Sequence[str], *, stdin: bytes = b"", env: Mapping[str, str] | None = None, timeout: float, what: str
) -> Completed:
    pipe = asyncio.subprocess.PIPE
    async with started(argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env) as process:
        assert process.stdin is not None
        feed(process.stdin, stdin)
        process.stdin.close()
        try:
            stdout, stderr = await within(timeout, process.communicate())
        except TimeoutError:
            raise Outage(f"{what} gave no answer within {timeout:g} s") from None
        return Completed(await process.wait(), stdout, stderr)
