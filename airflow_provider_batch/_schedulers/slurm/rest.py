"""Slurm through slurmrestd."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from airflow_provider_batch._model.errors import AccessDenied, InvalidInput, Outage, SubmitRefused
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._schedulers.slurm import (
    directives,
    hosts,
    native,
    refusals,
    rest_output,
    rest_request,
    states,
)
from airflow_provider_batch._schedulers.slurm.client import (
    BRIEF_TIMEOUT,
    Action,
    Client,
    Complaints,
    Listing,
    Receipt,
    SiteConfig,
)
from airflow_provider_batch._schedulers.slurm.notation import base_id, unfold
from airflow_provider_batch._schedulers.slurm.record import Record
from airflow_provider_batch._schedulers.slurm.rest_output import Json
from airflow_provider_batch._transport.base import DEFAULT_TIMEOUT, Transport

# Oldest first: each release serves four, and we know the fields of the oldest best.
_VERSIONS = tuple(f"v0.0.{number}" for number in range(42, 50))
# slurmrestd gives one submission or every user's jobs, at 8 kB each. Up to this many are asked for one by one.
_FEW = 16
_IDS_PER_URL = 500
_CANNOT_SPLIT = "client=rest can change these elements only together with the rest of their array; use client=cli"


class _NotSent(Outage):
    """No connection was made, so the request had no effect."""


@dataclass(frozen=True)
class _Reply:
    body: Json

    @property
    def errors(self) -> list[tuple[int, str]]:
        found = self.body.get("errors") or ()
        return [(each.get("error_number", -1), f"{each.get('error')} ({each.get('description')})") for each in found]

    @property
    def said(self) -> str:
        return "; ".join(dict.fromkeys(text for _, text in self.errors))

    def checked(self) -> Json:
        if self.errors:
            raise Outage(f"slurmrestd failed: {self.said}")
        return self.body


class RestClient(Client):
    def __init__(self, settings: Settings, transport: Transport) -> None:
        super().__init__(settings, transport)
        where = f"Connection {settings.conn_id!r}: client=rest needs"
        if not settings.rest_url:
            raise InvalidInput(f"{where} the extra rest_url.")
        if not settings.token and not settings.token_command:
            raise InvalidInput(f"{where} the extra token or token_command.")
        self._url = settings.rest_url.rstrip("/")
        self._http: httpx.AsyncClient | None = None
        self._opening = asyncio.Lock()
        self._version: str | None = None
        self._has_accounting = True
        self._clock_offset = 0.0  # of the controller's clock from ours

    async def version(self) -> str:
        # ping answers even to a bad token.
        body = (await self._call("GET", "slurm", "licenses/")).checked()
        return f"Slurm {body['meta']['slurm']['release']} (REST {self._version})"

    async def config(self) -> SiteConfig:
        return SiteConfig()  # slurmrestd does not tell

    def check(self, rendered: Rendered) -> None:
        rest_request.job(rendered)

    async def can_avoid_nodes(self, rendered: Rendered) -> bool:
        nodes = (await self._call("GET", "slurm", "nodes/")).checked()["nodes"]
        options = directives.parse(rendered.text).options
        avoided = rendered.submission.avoid_nodes
        return await asyncio.to_thread(lambda: hosts.can_spare(avoided, options, [*map(rest_output.node, nodes)]))

    async def submit_held(self, rendered: Rendered) -> Receipt:
        now = time.time() + self._clock_offset
        try:
            reply = await self._call("POST", "slurm", "job/submit", json={"job": rest_request.job(rendered)}, raw=True)
        except _NotSent as error:
            raise SubmitRefused(str(error), permanent=False) from error
        if reply.body.get("job_id") and not reply.errors:
            return Receipt(str(reply.body["job_id"]), None, now)
        if not reply.errors:
            raise Outage("slurmrestd named neither a job nor an error")
        number = reply.errors[0][0]
        has_jobs = number == refusals.OVER_A_LIMIT and bool(await self.own_jobs(None, ""))
        said = f"{reply.said} {reply.body.get('job_submit_user_msg') or ''}".strip()
        raise refusals.numbered_refusal(number, said, has_jobs=has_jobs)

    async def own_jobs(self, cluster: str | None, key_prefix: str) -> Sequence[Record]:
        jobs = await self._jobs(cluster, "jobs/")
        user = self.settings.login or self.token.user

        def ours() -> list[Record]:
            tagged = (job for job in jobs if key_prefix in job["comment"] and user in (None, job["user_name"]))
            return [record for record in map(rest_output.queue_record, tagged) if not states.is_final(record)]

        return await asyncio.to_thread(ours)

    async def queue(self, cluster: str | None, wanted: Collection[str], foreign: Collection[str]) -> Listing:
        ids = set(map(base_id, wanted))
        paths = [f"job/{job_id}" for job_id in sorted(ids)] if len(ids) <= _FEW else ["jobs/"]
        jobs = [job for path in paths for job in await self._jobs(cluster, path)]

        def asked_for() -> list[Record]:
            names = ("job_id", "array_job_id", "het_job_id")
            return [rest_output.queue_record(job) for job in jobs if any(str(job.get(name)) in ids for name in names)]

        return Listing(time.time() + self._clock_offset, await asyncio.to_thread(asked_for))

    async def accounting(self, cluster: str | None, job_ids: Collection[str], *, brief: bool) -> Sequence[Record]:
        await self._api_version()
        ids = sorted(job_ids) if self._has_accounting else []
        jobs: list[Json] = []
        for start in range(0, len(ids), _IDS_PER_URL):
            params = {"step": ids[start : start + _IDS_PER_URL], "show_duplicates": "true"}
            timeout = BRIEF_TIMEOUT if brief else DEFAULT_TIMEOUT
            jobs += (await self._call("GET", "slurmdb", "jobs/", params=params, timeout=timeout)).checked()["jobs"]
        return await asyncio.to_thread(lambda: [*map(rest_output.accounting_record, jobs)])

    async def act(self, cluster: str | None, action: Action, targets: Sequence[str]) -> Complaints:
        _refuse_other(cluster)
        if action is Action.REQUEUE_HELD:
            return dict.fromkeys(map(base_id, targets), "client=rest cannot requeue a job")
        if action is not Action.CANCEL:
            return await self._change(targets, {"hold": action is Action.HOLD})
        failures = (await self._call("DELETE", "slurm", "jobs/", json={"jobs": list(targets)})).checked()["status"]
        return {
            job: each["error"]["string"]
            for each in failures or ()
            for job in unfold(each["step_id"])
            if each["error"]["code"]
        }

    async def update(
        self, cluster: str | None, targets: Sequence[str], options: Mapping[str, str | None]
    ) -> Complaints:
        _refuse_other(cluster)
        return await self._change(targets, rest_request.changes(options))

    async def close(self) -> None:
        http, self._http = self._http, None
        if http:
            await http.aclose()

    async def _change(self, targets: Sequence[str], fields: Json) -> Complaints:
        """A change goes to a number. An array's base id means all of it, and only started elements have another."""
        numbers = {target: target for target in targets if target.isdecimal()}
        complaints: Complaints = {}
        if partial := native.elements(targets):
            records = (await self.queue(None, partial, ())).records
            for base, chosen in partial.items():
                complaints |= dict.fromkeys(chosen, "it is not in the queue")
                live = [each for each in records if base_id(each.job_id) == base and not states.is_final(each)]
                is_all = all(native.within(record, chosen) for record in live)
                numbers |= {base: base} if live and is_all else {}
                for record in live:
                    for job in chosen.intersection(unfold(record.job_id)):
                        if is_all or record.raw_id != base:
                            del complaints[job]
                            numbers |= {} if is_all else {job: record.raw_id}
                        else:
                            complaints[job] = _CANNOT_SPLIT
        for job, number in numbers.items():
            reply = await self._call("POST", "slurm", f"job/{number}", json=fields)
            results = reply.body.get("results") or ()
            failed = {
                each: result["error"]
                for result in results
                if result["error_code"]
                for each in unfold(result["step_id"])
            }
            complaints |= failed or ({job: reply.said} if reply.errors else {})
        return complaints

    async def _jobs(self, cluster: str | None, path: str) -> Sequence[Json]:
        _refuse_other(cluster)
        reply = await self._call("GET", "slurm", path)
        if reply.errors and all(number == refusals.UNKNOWN_JOB for number, _ in reply.errors):
            return []
        if answered_at := reply.checked().get("last_update"):
            self._clock_offset = answered_at - time.time()
        jobs: Sequence[Json] = reply.body["jobs"]
        return jobs

    async def _api_version(self) -> str:
        if self._version is None:
            for version in _VERSIONS:
                if reply := await self._request("GET", f"slurm/{version}/ping/", raw=True):
                    self._has_accounting = "slurmdbd" in reply.body["meta"]["plugin"].get(
                        "accounting_storage", "slurmdbd"
                    )
                    self._version = version
                    return version
            raise InvalidInput(f"{self._url} serves no Slurm API from {_VERSIONS[0]} (Slurm 24.11) to {_VERSIONS[-1]}.")
        return self._version

    async def _call(self, method: str, service: str, path: str, **options: Any) -> _Reply:
        path = f"{service}/{await self._api_version()}/{path}"
        if reply := await self._request(method, path, **options):
            return reply
        self._version = None  # the site may have been upgraded
        if service == "slurmdb":  # slurmrestd can be started without that part
            return _Reply({"jobs": []})
        raise Outage(f"{self._url} does not serve {path}")

    async def _request(
        self, method: str, path: str, *, raw: bool = False, timeout: float = DEFAULT_TIMEOUT, **content: Any
    ) -> _Reply | None:
        """
        None if there is no such path.

        :param raw: return an answer that says the controller was not reached, and do not raise it
        """
        http = await self._connection()
        what = f"slurmrestd at {self._url}"

        async def send(token: str | None) -> _Reply | None:
            headers = {"X-SLURM-USER-TOKEN": token or "", "Accept": "application/json"}
            headers |= {"X-SLURM-USER-NAME": self.settings.login} if self.settings.login else {}
            try:
                response = await asyncio.wait_for(http.request(method, path, headers=headers, **content), timeout)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                raise _NotSent(f"Could not connect to {what}: {error}") from None
            except asyncio.TimeoutError:
                raise Outage(f"{what} gave no answer within {timeout:g} s") from None
            except httpx.HTTPError as error:  # its text can quote a header, and so the token
                raise Outage(f"{what} gave no usable answer ({type(error).__name__})") from None
            reply = await asyncio.to_thread(_read, response, what)
            for number, text in reply.errors if reply else ():
                error_to_raise = refusals.numbered_outage(number, text)
                if error_to_raise and (not raw or isinstance(error_to_raise, AccessDenied)):
                    raise error_to_raise
            return reply

        return await self.token.use(send)

    async def _connection(self) -> httpx.AsyncClient:
        async with self._opening:
            if self._http is None:
                # In a thread, because it reads the trusted certificates. An idle connection that the server has
                # closed would make a submission's outcome unknown, so none is kept.
                limits = httpx.Limits(max_connections=8, max_keepalive_connections=0)
                timeout = httpx.Timeout(None, connect=15)
                self._http = await asyncio.to_thread(
                    httpx.AsyncClient, base_url=self._url, limits=limits, timeout=timeout
                )
            return self._http


def _read(response: httpx.Response, what: str) -> _Reply | None:
    try:
        body = rest_output.loads(response.text)
    except ValueError:
        body = None
    if isinstance(body, dict) and "meta" in body:
        return _Reply(body)
    if response.status_code == 404:
        return None
    if response.status_code in (401, 403, 511):
        raise AccessDenied(f"{what} rejected the token (HTTP {response.status_code})")
    raise Outage(f"{what} answered HTTP {response.status_code} {response.reason_phrase}, and not in Slurm's JSON")


def _refuse_other(cluster: str | None) -> None:
    if cluster:
        raise InvalidInput(f"Jobs on a named cluster, here {cluster!r}, need client=cli.")
