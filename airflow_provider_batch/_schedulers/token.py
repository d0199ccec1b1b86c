"""The JSON Web Token that says who we are: a Slurm JWT or an HTCondor IDTOKEN."""

from __future__ import annotations

import asyncio
import base64
import json
import math
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic import SecretStr

from airflow_provider_batch._model.errors import AccessDenied, Outage
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._transport.base import Transport

Answer = TypeVar("Answer")

_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")
_RENEW_AFTER = 0.8  # of the life that it had when we got it
_RETRY_SECONDS = 30


class TokenSettings(Settings):
    """Of a scheduler that has several clients, and takes a token."""

    client: str = "cli"
    token: SecretStr | None = None
    token_command: str | None = None

    @property
    def summary(self) -> str:
        return f"{super().summary}, client {self.client}"


class Token:
    """The connection's ``token``, until it ages or is rejected; from then on, what ``token_command`` prints."""

    def __init__(self, settings: TokenSettings, transport: Transport) -> None:
        self._command = settings.token_command
        self._transport = transport
        self._lock = asyncio.Lock()
        self._value: str | None = None
        self._renew_at = math.inf
        self._keep(settings.token.get_secret_value().strip().removeprefix("SLURM_JWT=") if settings.token else None)

    @property
    def user(self) -> str | None:
        """Whom the token in use is for."""
        claims = _claims(self._value or "")
        return claims.get("sun") or claims.get("username")

    @property
    def subject(self) -> str | None:
        """The same of an IDTOKEN, as ``name@domain``."""
        return _claims(self._value or "").get("sub")

    async def use(self, call: Callable[[str | None], Awaitable[Answer]]) -> Answer:
        """Make a call with the token. A rejected call did nothing, so it is made once more with a new token."""
        value = await self._current()
        try:
            return await call(value)
        except AccessDenied as error:
            if self._command:
                return await call(await self._current(rejected=value))
            if value and _expiry(value) < time.time():
                raise AccessDenied(f"The token has expired; renew it, or set token_command. {error}") from None
            raise

    async def _current(self, rejected: str | None = None) -> str | None:
        async with self._lock:
            is_usable = self._value is not None and self._value != rejected
            if self._command and (not is_usable or time.time() > self._renew_at):
                try:
                    self._keep(await self._fetch(self._command))
                except Outage:
                    if not is_usable or _expiry(self._value or "") < time.time():
                        raise
                    self._renew_at = time.time() + _RETRY_SECONDS
            return self._value

    def _keep(self, value: str | None) -> None:
        self._value = value
        self._renew_at = time.time() + _RENEW_AFTER * (_expiry(value or "") - time.time())

    async def _fetch(self, command: str) -> str:
        # The command may hold a password, so it stays out of argv. An old token would make `scontrol token` fail.
        argv = ["bash", "--norc", "-c", 'eval "$(command cat)"']
        answer = await self._transport.run(argv, stdin=command.encode(), env={"SLURM_JWT": None})
        if answer.returncode == 0 and (found := _JWT.search(answer.out)):
            return found[0]
        outcome = f"failed with exit code {answer.returncode}" if answer.returncode else "printed no token"
        raise AccessDenied(f"token_command {outcome}. {_JWT.sub('***', answer.err)[-500:]}".strip())


def _claims(value: str) -> dict[str, Any]:
    try:
        return dict(json.loads(base64.urlsafe_b64decode(value.split(".")[1] + "==")))
    except (IndexError, TypeError, ValueError):
        return {}


def _expiry(value: str) -> float:
    return float(_claims(value).get("exp", math.inf))
