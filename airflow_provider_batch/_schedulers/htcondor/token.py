"""The IDTOKEN that says who we are to HTCondor."""

from __future__ import annotations

import asyncio
import base64
import json
import math
import re
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from airflow_provider_batch._model.errors import AccessDenied, Outage
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._transport.base import Transport

Result = TypeVar("Result")

_TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")
_RENEW_SECONDS_AHEAD = 60


class Token:
    """The connection's ``token`` until it is about to expire or is rejected, then what ``token_command`` prints."""

    def __init__(self, settings: Settings, transport: Transport) -> None:
        self._value = settings.token.get_secret_value().strip() if settings.token else None
        self._command = settings.token_command
        self._transport = transport
        self._renewal = asyncio.Lock()

    async def use(self, call: Callable[[str | None], Awaitable[Result]]) -> Result:
        """Call with the token, or with None if the connection has none. A rejected call did nothing."""
        value = await self._current()
        try:
            return await call(value)
        except AccessDenied:
            if not self._command:
                raise
        return await call(await self._current(rejected=value))

    async def _current(self, rejected: str | None = None) -> str | None:
        async with self._renewal:
            life = 0 if self._value in (None, rejected) else _expiry(self._value or "") - time.time()
            if self._command and life < _RENEW_SECONDS_AHEAD:
                try:
                    self._value = await self._fetch(self._command)
                except Outage:
                    if life <= 0:
                        raise
            return self._value

    async def _fetch(self, command: str) -> str:
        # The command may hold a password, so it stays out of argv.
        answer = await self._transport.run(["bash", "--norc", "-c", 'eval "$(cat)"'], stdin=command.encode())
        if answer.returncode == 0 and (found := _TOKEN.search(answer.out)):
            return found[0]
        outcome = f"failed with exit code {answer.returncode}" if answer.returncode else "printed no token"
        raise AccessDenied(f"token_command {outcome}. {_TOKEN.sub('***', answer.err)[-500:]}".strip())


def _expiry(value: str) -> float:
    try:
        return float(json.loads(base64.urlsafe_b64decode(value.split(".")[1] + "=="))["exp"])
    except (IndexError, KeyError, TypeError, ValueError):
        return math.inf
