"""The submit host is reached through the system's OpenSSH."""

from __future__ import annotations

import asyncio
import math
import random
import re
import shlex
import time
from collections.abc import Awaitable, Callable, Sequence

from airflow_provider_batch._model.errors import MissingCommand, Unreachable
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._transport.base import BASH, BOOTSTRAP, Frame, Transport
from airflow_provider_batch._transport.process import Completed, run_process
from airflow_provider_batch._transport.ssh_master import SshMaster, one_of
from airflow_provider_batch._transport.streaming import Flow, stream_process

# sshd allows 10 by default, but frees them late.
MAX_CHANNELS = 5
# Long copies must leave channels for status queries.
MAX_STREAMS = 3
# A wait for our own channel says nothing of the site, so it does not count against a command's time limit.
_CHANNEL_SECONDS = 120
# When the master is gone or the server refuses a channel, ssh makes a login of its own. This proxy stops that,
# and its message proves that the command was never sent.
_NOT_SENT = "not-sent-through-master"
_ONLY_THROUGH_MASTER = ("-o", "ControlMaster=no", "-o", f"ProxyCommand=sh -c 'echo {_NOT_SENT} >&2'")
_NO_PROGRAM = re.compile(
    r"\b(bash|timeout)\W*: (command )?(not found|No such file)|(not found|Unknown command): timeout\b"
)


class SshTransport(Transport):
    def __init__(self, settings: Settings) -> None:
        self._master = SshMaster(settings)
        super().__init__(str(settings.host), settings.login_setup, self._master.stem)
        self._channels = [self._master.stem.with_suffix(f".channel{number}") for number in range(MAX_CHANNELS)]
        self._streams = [self._master.stem.with_suffix(f".stream{number}") for number in range(MAX_STREAMS)]
        self._turns = asyncio.Semaphore(MAX_CHANNELS)  # so that this process does not poll the lock files in crowds

    def _answer(self, frame: Frame, raw: Completed, argv: Sequence[str]) -> Completed:
        try:
            return super()._answer(frame, raw, argv)
        except Unreachable as error:
            if raw.was_not_found and _NO_PROGRAM.search(raw.err):
                raise MissingCommand(str(error)) from None
            raise

    async def _exchange(self, request: bytes, timeout: float, what: str) -> Completed:
        # Ending our ssh ends nothing there, so that side has a limit too. Ours must come first.
        shell = ["timeout", "-k", "2", str(math.ceil(timeout) + 2), *BASH]
        return await self._on_channel(shell, lambda ssh: run_process(ssh, stdin=request, timeout=timeout, what=what))

    async def _stream(self, request: bytes, flow: Flow, timeout: float, what: str) -> Completed:
        # The wait needs no limit of its own: each copy ahead of us ends when it stops making progress.
        async with one_of(self._streams, timeout=math.inf, what=f"other copies on {self.host}"):
            return await self._on_channel(
                BASH, lambda ssh: stream_process(ssh, flow, stdin=request, timeout=timeout, what=what)
            )

    async def _on_channel(self, shell: Sequence[str], call: Callable[[list[str]], Awaitable[Completed]]) -> Completed:
        argv = self._master.ssh("-S", await self._master.socket(), *_ONLY_THROUGH_MASTER)
        argv.append(shlex.join(["exec", *shell, BOOTSTRAP]))
        what = f"a free SSH channel to {self.host}"
        async with self._turns, one_of(self._channels, timeout=_CHANNEL_SECONDS, what=what):
            deadline = time.monotonic() + _CHANNEL_SECONDS
            while True:
                raw = await call(argv)
                if raw.returncode != 255 or _NOT_SENT not in raw.err:
                    return raw
                if time.monotonic() > deadline:
                    raise Unreachable(f"{self.host} opened no SSH channel within {_CHANNEL_SECONDS} s: {raw.err}")
                if "Session open refused" in raw.err:
                    await asyncio.sleep(random.uniform(0.05, 0.3))
                else:
                    await self._master.ensure()
