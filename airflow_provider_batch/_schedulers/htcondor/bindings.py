"""HTCondor's Python bindings, which speak to the schedd from this machine, and alone can spool a job's files."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from airflow_provider_batch._model.errors import AccessDenied, BatchError, Outage, SubmitRefused
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._schedulers.checks import pass_on_warnings
from airflow_provider_batch._schedulers.htcondor import ads, constraints
from airflow_provider_batch._schedulers.htcondor.ads import Ad
from airflow_provider_batch._schedulers.htcondor.client import (
    ANY_SCHEDD,
    Action,
    Answer,
    Client,
    failed_call,
    failed_submit,
    keeps_no_history,
    submit_cwd,
    submit_timeout,
)
from airflow_provider_batch._schedulers.htcondor.handles import AdIndex
from airflow_provider_batch._schedulers.htcondor.quoting import literal
from airflow_provider_batch._schedulers.htcondor.settings import HTCondorSettings
from airflow_provider_batch._schedulers.token import Token
from airflow_provider_batch._transport.base import DEFAULT_TIMEOUT, Transport
from airflow_provider_batch._transport.helper_process import CallFailed, HelperProcess
from airflow_provider_batch._transport.local import LocalTransport, client_environment

_SERVER = Path(__file__).with_name("bindings_server.py")
_TRANSFER_TIMEOUT = 3600.0

log = logging.getLogger(__name__)

_STRANDED = "its input was never sent, and the process that could send it is gone"
_ATTRIBUTES = (*ads.IDENTITY, *ads.SPOOL, "HoldReasonCode")


class BindingsClient(Client):
    def __init__(self, settings: HTCondorSettings, transport: Transport) -> None:
        self._settings = settings
        self._token = Token(settings, transport)
        self._helper = HelperProcess(_SERVER, "The HTCondor bindings", client_environment())

    async def version(self) -> str:
        return str(await self._call("version", None))

    async def setting(self, name: str) -> str | None:
        value: str | None = await self._call("setting", None, name=name)
        return value

    async def machines(self, constraint: str, attributes: Sequence[str], *, limit: int) -> Sequence[Ad]:
        return list(await self._call("machines", None, constraint=constraint, attributes=attributes))[:limit]

    async def submit(self, rendered: Rendered) -> list[str]:
        arguments: dict[str, Any] = {"text": rendered.text, "cwd": submit_cwd(rendered), "spool": self._settings.spool}
        if re.search(r"get_?env|\$ENV", rendered.text, re.IGNORECASE):
            here = LocalTransport(None if self._settings.host else self._settings.login_setup)
            arguments["env"], _ = await here.login()
        cluster, first, count, warnings = await self._call(
            "submit", None, timeout=submit_timeout(rendered), **arguments
        )
        if not count:
            raise SubmitRefused(f"{rendered.submission.source_name} queues no job.")
        pass_on_warnings(rendered.submission, warnings)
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
        if only_mine and not found and (subject := self._token.subject):
            # A query may be anonymous. "My jobs" are then those of this machine's user, and not of the token's.
            own = f"({constraint}) && Owner =?= {literal(str(subject).partition('@')[0])}"
            return await self.query(schedd, own, attributes, factories=factories)
        return Answer(time.time(), found)

    async def history(
        self, schedd: str | None, constraint: str, attributes: Sequence[str], *, limit: int, since: str | None
    ) -> Sequence[Ad]:
        arguments: dict[str, Any] = {"constraint": constraint, "attributes": attributes, "limit": limit, "since": since}
        try:
            return list(await self._call("history", schedd, timeout=2 * DEFAULT_TIMEOUT, **arguments))
        except Outage as outage:
            if keeps_no_history(str(outage)):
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
        return failed_submit("The schedd", str(failure), is_verdict=is_verdict)
    return failed_call(f"HTCondor's {function}", str(failure))


class Spool:
    """
    Jobs whose files travel through the schedd's spool directory.

    The schedd holds such a job until its input arrives, so sending the input is what releases it. When it has
    finished, it stays in the queue until its output is fetched.
    """

    def __init__(self, client: BindingsClient) -> None:
        self._client = client

    async def send(self, schedd: str | None, chosen: Sequence[JobHandle]) -> None:
        """Send the input of jobs that wait for it, and remove those whose input nobody can send."""
        ours = [handle for handle in chosen if handle.key]
        if not ours:
            return
        answer = await self._client.query(schedd, constraints.for_handles(ours), _ATTRIBUTES, factories=False)
        waiting = [ad for ad in _ads_of(ours, answer) if _waits_for_input(ad)]
        sendable = await self._client.unspooled(schedd)
        for cluster in sendable.intersection(ad["ClusterId"] for ad in waiting):
            await self._client.spool(schedd, cluster)
        if stranded := [ads.job_id(ad) for ad in waiting if ad["ClusterId"] not in sendable]:
            await self._client.act(schedd, Action.REMOVE, stranded, _STRANDED)

    async def collect(self, schedd: str | None, asked: Sequence[JobHandle], answer: Answer) -> Answer:
        """Fetch the output of finished jobs, let them go, and return the answer as it then stands."""
        finished = [ad for ad in _ads_of(asked, answer) if ad["JobStatus"] == ads.COMPLETED and ads.is_spooled(ad)]
        changed: dict[str, Ad] = {}
        for ad in finished:
            job_id = ads.job_id(ad)
            try:
                if "StageOutFinish" not in ad:
                    await self._client.retrieve(schedd, job_id)
                changed[job_id] = {**ad, "StageOutFinish": answer.now}
            except AccessDenied:
                raise
            except Outage as error:  # one job's output must not hide the statuses of the others
                log.warning("Could not fetch the output of HTCondor job %s: %s", job_id, error)
        # The schedd notes the fetch a moment later, and lets the job go then, unless its leave_in_queue says otherwise.
        if lingering := [ads.job_id(ad) for ad in finished if "StageOutFinish" in ad]:
            await self._client.act(schedd, Action.REMOVE, lingering, "its output has been fetched")
        return replace(answer, ads=[ad if ads.is_factory(ad) else changed.get(ads.job_id(ad), ad) for ad in answer.ads])

    async def stranded(self, schedd: str | None, asked: Sequence[JobHandle], answer: Answer) -> dict[str, JobStatus]:
        """Jobs that will wait for their input for ever count as lost, so that they are cancelled and replaced."""
        waiting = [ad for ad in _ads_of(asked, answer) if _waits_for_input(ad)]
        sendable = await self._client.unspooled(schedd) if waiting else set()
        job_ids = [ads.job_id(ad) for ad in waiting if ad["ClusterId"] not in sendable]
        return {job_id: JobStatus(job_id, State.LOST, reason=_STRANDED, native_state="Held") for job_id in job_ids}


def _ads_of(asked: Sequence[JobHandle], answer: Answer) -> list[Ad]:
    """Someone else's job is only watched."""
    index = AdIndex(answer.ads)
    found = (index.job(handle, member) for handle in asked if handle.key for member in index.members(handle))
    return list({ads.job_id(ad): ad for ad in found if ad}.values())


def _waits_for_input(ad: Ad) -> bool:
    return bool(ad["JobStatus"] == ads.HELD and ad.get("HoldReasonCode") == ads.SPOOLING and not ads.is_spooled(ad))
