"""
A process of its own for a native library that holds the GIL, keeps a global identity, or can crash.

The helper runs this file and a *server*: a Python file whose functions are the calls. Both are run by path, so that
no package's ``__init__`` is imported but those that they name. Requests and replies are lines of JSON.
"""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import json
import os
import runpy
import signal
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from airflow_provider_batch._model import errors
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._transport.process import feed, spawn
from airflow_provider_batch._transport.time_limit import within

_START = "import runpy, sys; sys.path[:] = sys.argv[4:]; runpy.run_path(sys.argv[1], run_name='__main__')"
_LONGEST_LINE = 256 * MIB
_LINES_PER_TURN = 200


class CallFailed(Outage):
    """The server's function raised an error that is not one of ours. ``kind`` is the name of its class."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message)
        self.kind = kind


class HelperProcess:
    """
    Starts on first use, and again after a crash or a kill. Calls take turns. It belongs to one event loop.

    :param what: its name in messages, such as "The HTCondor bindings"
    :param env: its whole environment. Secrets belong in a call's arguments, which travel through a pipe.
    """

    def __init__(self, server: Path, what: str, env: Mapping[str, str]) -> None:
        self._server, self._what, self._env = server, what, env
        self._process: asyncio.subprocess.Process | None = None
        self._lifeline = contextlib.ExitStack()
        self._turn = asyncio.Lock()

    async def call(self, function: str, arguments: Mapping[str, Any] | None = None, *, timeout: float) -> Any:
        """
        Return what the function returns. A long list should be yielded, so that it is read a little at a time.

        An error of this package is raised again as it was, and any other as ``CallFailed``.

        :param timeout: for the wait for a turn, and again for the call itself, after which the helper is killed
        :raises Outage: there was no answer. The call may have taken effect.
        """
        request = json.dumps({"function": function, "arguments": arguments or {}}).encode() + b"\n"
        has_begun = asyncio.Event()
        exchange = asyncio.ensure_future(self._in_turn(function, request, timeout, has_begun))
        exchange.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            # A caller that gives up must not cost the others their helper, so a call that has begun runs on.
            await asyncio.wait([exchange], timeout=timeout)
            if not has_begun.is_set():
                raise Outage(f"{self._what}: {function} waited {timeout:g} s for earlier calls")
            return await asyncio.shield(exchange)
        finally:
            if not has_begun.is_set():
                exchange.cancel()

    async def restart(self) -> None:
        """Give later calls a new helper, without cutting short one that is under way."""
        async with self._turn:
            await self.close()

    async def close(self) -> None:
        process, self._process = self._process, None
        self._lifeline.close()
        if process is not None:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()

    async def _in_turn(self, function: str, request: bytes, timeout: float, has_begun: asyncio.Event) -> Any:
        async with self._turn:
            has_begun.set()
            try:
                reply = await within(timeout, self._exchange(function, request))
            except BaseException as error:
                await self.close()
                if isinstance(error, TimeoutError):
                    raise Outage(f"{self._what}: {function} gave no answer within {timeout:g} s") from None
                raise
        if "error" in reply:
            raise _error_from(reply)
        return reply["result"]

    async def _exchange(self, function: str, request: bytes) -> dict[str, Any]:
        if self._process is None or self._process.returncode is not None:
            await self.close()
            self._process = await self._start()
        process = self._process
        assert process.stdin and process.stdout
        feed(process.stdin, request)
        items: list[Any] = []
        while (line := await process.stdout.readline()).endswith(b"\n"):
            reply: dict[str, Any] = json.loads(line)
            if "item" not in reply:
                return reply if reply else {"result": items}
            items.append(reply["item"])
            if len(items) % _LINES_PER_TURN == 0:
                await asyncio.sleep(0)
        code = await process.wait()
        how = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
        raise Outage(f"{self._what}: the helper process {how} during {function}")

    async def _start(self) -> asyncio.subprocess.Process:
        theirs, ours = os.pipe()
        self._lifeline.enter_context(open(ours, "wb"))  # noqa: ASYNC230, SIM115 (a pipe, closed with the helper)
        argv = [sys.executable, "-c", _START, __file__, str(self._server), str(theirs), *map(os.path.abspath, sys.path)]
        pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        try:
            return await spawn(
                *argv,
                stdin=pipe,
                stdout=pipe,
                stderr=nowhere,
                pass_fds=[theirs],
                env=self._env,
                cwd="/",
                start_new_session=True,
                limit=_LONGEST_LINE,
            )
        except OSError as error:
            raise Outage(f"{self._what}: could not start the helper process: {error}") from error
        finally:
            os.close(theirs)


def _error_from(reply: Mapping[str, Any]) -> Exception:
    if "fields" not in reply:
        return CallFailed(reply["message"], reply["error"])
    error: Exception = getattr(errors, reply["error"])(reply["message"])
    vars(error).update(reply["fields"])
    return error


def _serve(server: str, lifeline: int) -> None:
    # When the parent dies, Linux ends us with SIGIO, even inside a call that holds the GIL. Elsewhere we end when we
    # next read a request.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    # Libraries print and run programs, so the pipes move away from descriptors 0 and 1.
    with open(os.dup(0)) as requests, open(os.dup(1), "w") as replies, open(os.devnull, "r+") as nowhere:
        os.dup2(nowhere.fileno(), 0)
        os.dup2(nowhere.fileno(), 1)
        functions: dict[str, Any] = {}
        for line in requests:
            for reply in _replies(server, functions, json.loads(line)):
                replies.write(reply + "\n")
            replies.flush()


def _replies(server: str, functions: dict[str, Any], request: Mapping[str, Any]) -> Iterator[str]:
    try:
        if not functions:
            functions.update(runpy.run_path(server))
        result = functions[request["function"]](**request["arguments"])
        if isinstance(result, Iterator):
            yield from (json.dumps({"item": item}) for item in result)
        yield json.dumps({} if isinstance(result, Iterator) else {"result": result})
    except Exception as error:
        reply: dict[str, Any] = {"error": type(error).__name__, "message": str(error)}
        if type(error).__module__ == errors.__name__:
            reply["fields"] = vars(error)
        yield json.dumps(reply)


if __name__ == "__main__":
    _serve(sys.argv[2], int(sys.argv[3]))
