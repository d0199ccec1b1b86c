"""The submit host is this machine."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Callable
from functools import cache

from airflow_provider_batch._model import conn_types
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._transport.base import BASH, BOOTSTRAP, Transport
from airflow_provider_batch._transport.process import Completed, run_process
from airflow_provider_batch._transport.streaming import Flow, stream_process

# Schedulers can copy their client's environment into a job, and a worker's holds Airflow's secrets and, inside
# another job, that job's allocation. So clients get only what finds the site and says who we are.
_KEPT = {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR", "LD_LIBRARY_PATH", "XDG_RUNTIME_DIR"}
_KEPT |= {"BEARER_TOKEN_FILE", "LC_*", "KRB5*", "X509_*", "MODULE*", "LMOD_*"}
_OF_ONE_SHELL = {"_", "PWD", "OLDPWD", "SHLVL"}
_SHELL = (*BASH, BOOTSTRAP)


def client_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _kept_names().fullmatch(name)}


@cache
def _kept_names() -> re.Pattern[str]:
    """Those of every scheduler, since a job may itself submit to another."""
    names = _KEPT.union(*(each.variables for each in conn_types.working().values()))
    return re.compile("|".join(map(fnmatch.translate, names)))


class LocalTransport(Transport):
    def __init__(self, login_setup: str | None = None, environment: Callable[[], dict[str, str]] = client_environment):
        super().__init__("this machine", login_setup, frozenset(environment().items()))
        self._environment = environment

    async def login(self) -> tuple[dict[str, str], str]:
        """The variables and the umask that a scheduler's command would get."""
        answer = await self.run([*BASH, "umask; exec /usr/bin/env -0"])
        if answer.returncode:
            raise Outage(f"Could not read the login environment on this machine: {answer.err}")
        umask, _, listing = to_text(answer.stdout).partition("\n")
        entries = (entry.partition("=") for entry in listing.split("\0")[:-1])
        return {name: value for name, _, value in entries if name not in _OF_ONE_SHELL}, umask

    async def _exchange(self, request: bytes, timeout: float, what: str) -> Completed:
        return await run_process(_SHELL, stdin=request, env=self._environment(), timeout=timeout, what=what)

    async def _stream(self, request: bytes, flow: Flow, timeout: float, what: str) -> Completed:
        return await stream_process(_SHELL, flow, stdin=request, env=self._environment(), timeout=timeout, what=what)
