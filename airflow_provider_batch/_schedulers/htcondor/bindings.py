"""HTCondor's Python bindings, which speak to the schedd from this machine."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from airflow_provider_batch._model.errors import AccessDenied, BatchError, Outage, SubmitRefused
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._schedulers.htcondor import refusals
from airflow_provider_batch._schedulers.htcondor.ads import Ad
from airflow_provider_batch._schedulers.htcondor.client import (
    ANY_SCHEDD,
    Action,
    Answer,
    Client,
    submit_cwd,
    submit_timeout,
)
from airflow_provider_batch._schedulers.token import Token
from airflow_provider_batch._transport.base import DEFAULT_TIMEOUT, Transport
from airflow_provider_batch._transport.helper_process import CallFailed, HelperProcess
from airflow_provider_batch._transport.local import client_environment

_SERVER = Path(__file__).with_name("bindings_server.py")
_TRANSFER_TIMEOUT = 3600.0


class BindingsClient(Client):
    def __init__(self, settings: Settings, transport: Transport) -> None:
        self._settings = settings
        self._token = Token(settings, transport)
        self._helper = HelperProcess(_SERVER, "The HTCondor bindings", client_environment())

    async def version(self) -> str:
        return str(await self._call("version", None))

    async def setting(self, name: str) -> str | None:
        value: str | None = await self._call("setting", None, name=name)
        return value

    async def has_machine(self, constraint: str) -> bool:
        return bool(await self._call("has_machine", None, constraint=constraint))

    async def submit(self, rendered: Rendered) -> list[str]:
        cwd = submit_cwd(rendered)
        cluster, first, count = await self._call(
            "submit", None, timeout=submit_timeout(rendered), text=rendered.text, cwd=cwd, spool=self._settings.spool
        )
        if not count:
            raise SubmitRefused(f"{rendered.submission.source_name} queues no job.")
        return [f"{cluster}.{index}" for index in range(first, first + count)]

    async def query(
        self,
        schedd: str | None,
        constraint: str,
        attributes: Sequence[str],
        *,
        factories: bool,
        only_mine: bool = False,
    ) -> Answer:
        schedd = None if schedd == ANY_SCHEDD else schedd  # no wrapper chooses another for us
        found = await self._call(
            "query", schedd, constraint=constraint, attributes=attributes, factories=factories, only_mine=only_mine
        )
        return Answer(time.time(), found)

    async def history(
        self, schedd: str | None, constraint: str, attributes: Sequence[str], *, limit: int, since: str | None
    ) -> Sequence[Ad]:
        arguments: dict[str, Any] = {"constraint": constraint, "attributes": attributes, "limit": limit, "since": since}
        try:
            return list(await self._call("history", schedd, timeout=2 * DEFAULT_TIMEOUT, **arguments))
        except Outage as outage:
            if refusals.keeps_no_history(str(outage)):
                return []
            raise

    async def act(self, schedd: str | None, action: Action, ids: Sequence[str], reason: str) -> str | None:
        said: str | None = await self._call("act", schedd, action=action.value, ids=ids, reason=reason)
        return said

    async def edit(self, schedd: str | None, ids: Sequence[str], expressions: Mapping[str, str]) -> str | None:
        said: str | None = await self._call("edit", schedd, ids=ids, expressions=expressions)
        return said

    async def unspooled(self, schedd: str | None) -> set[int]:
        """The clusters whose input we can still send. Only the process that submitted a cluster can."""
        return set(await self._call("unspooled", schedd))

    async def spool(self, schedd: str | None, cluster: int) -> None:
        await self._call("spool", schedd, timeout=_TRANSFER_TIMEOUT, cluster=cluster)

    async def retrieve(self, schedd: str | None, job_id: str) -> None:
        await self._call("retrieve", schedd, timeout=_TRANSFER_TIMEOUT, job_id=job_id)

    async def refresh_proxy(self, schedd: str | None, job_id: str, path: str) -> None:
        await self._call("refresh_proxy", schedd, job_id=job_id, path=path)

    async def close(self) -> None:
        await self._helper.close()

    async def _call(self, function: str, schedd: str | None, *, timeout: float = DEFAULT_TIMEOUT, **given: Any) -> Any:
        async def call(token: str | None) -> Any:
            where = {"pool": self._settings.pool, "schedd": schedd or self._settings.schedd, "token": token}
            try:
                return await self._helper.call(function, where | given, timeout=timeout)
            except CallFailed as failure:
                error = _meaning(function, failure)
            if isinstance(error, AccessDenied):
                await self._helper.restart()  # so that the next token meets nothing that the library has cached
            raise error

        return await self._token.use(call)


def _meaning(function: str, failure: CallFailed) -> BatchError:
    if function == "submit":
        is_verdict = failure.kind in ("HTCondorException", "ValueError")
        return refusals.failed_submit("The schedd", str(failure), is_verdict=is_verdict)
    return refusals.failed_call(f"HTCondor's {function}", str(failure))
