"""Requests to slurmrestd: the API's version, the token, and what a failure means."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Any

import httpx

from airflow_provider_batch._model.errors import AccessDenied, InvalidInput, Outage
from airflow_provider_batch._schedulers.slurm import native, rest_output
from airflow_provider_batch._schedulers.slurm.rest_output import Json
from airflow_provider_batch._schedulers.slurm.settings import SlurmSettings
from airflow_provider_batch._schedulers.token import Token
from airflow_provider_batch._transport.base import DEFAULT_TIMEOUT
from airflow_provider_batch._transport.time_limit import within

# Oldest first: each release serves four, and we know the fields of the oldest best.
_VERSIONS = tuple(f"v0.0.{number}" for number in range(42, 50))


class NotSent(Outage):
    """No connection was made, so the request had no effect."""


@dataclass(frozen=True)
class Reply:
    body: Json

    @property
    def errors(self) -> list[tuple[int, str]]:
        with rest_output.reading():
            found = [(each.get("error_number", -1), each) for each in self.body.get("errors") or ()]
            return [(int(number), f"{each.get('error')} ({each.get('description')})") for number, each in found]

    @property
    def warnings(self) -> str:
        found = self.body.get("warnings")
        return "\n".join(str(each.get("description")) for each in found or () if isinstance(each, dict))

    @property
    def said(self) -> str:
        return "; ".join(dict.fromkeys(text for _, text in self.errors))

    def checked(self) -> Json:
        if self.errors:
            raise Outage(f"slurmrestd failed: {self.said}")
        return self.body


class Session:
    """``version`` is that of the API, once the first call has found it."""

    def __init__(self, settings: SlurmSettings, token: Token) -> None:
        where = f"Connection {settings.conn_id!r}: client=rest needs"
        if not settings.rest_url:
            raise InvalidInput(f"{where} the extra rest_url.")
        if not settings.token and not settings.token_command:
            raise InvalidInput(f"{where} the extra token or token_command.")
        self._url = settings.rest_url.rstrip("/")
        self._login = settings.login
        self._token = token
        self._http: httpx.AsyncClient | None = None
        self._opening = asyncio.Lock()
        self.version: str | None = None
        self._has_accounting = True
        self._answered: set[str] = set()  # services

    async def call(self, method: str, service: str, path: str, **options: Any) -> Reply:
        path = f"{service}/{await self._api_version()}/{path}"
        if reply := await self._request(method, path, **options):
            self._answered.add(service)
            return reply
        self.version = None  # the site may have been upgraded
        if service == "slurmdb" and service not in self._answered:  # slurmrestd can be started without that part
            return Reply({"jobs": []})
        raise Outage(f"{self._url} does not serve {path}")

    async def has_accounting(self) -> bool:
        await self._api_version()
        return self._has_accounting

    async def close(self) -> None:
        http, self._http = self._http, None
        if http:
            await http.aclose()

    async def _api_version(self) -> str:
        if self.version is None:
            for version in _VERSIONS:
                if reply := await self._request("GET", f"slurm/{version}/ping/", raw=True):
                    with rest_output.reading():
                        storage = reply.body["meta"]["plugin"].get("accounting_storage", "slurmdbd")
                        self._has_accounting = "slurmdbd" in storage
                    self.version = version
                    return version
            raise InvalidInput(f"{self._url} serves no Slurm API from {_VERSIONS[0]} (Slurm 24.11) to {_VERSIONS[-1]}.")
        return self.version

    async def _request(
        self, method: str, path: str, *, raw: bool = False, timeout: float = DEFAULT_TIMEOUT, **content: Any
    ) -> Reply | None:
        """
        None if there is no such path.

        :param raw: return an answer that says the controller was not reached, and do not raise it
        """
        http = await self._connection()
        what = f"slurmrestd at {self._url}"

        async def send(token: str | None) -> Reply | None:
            headers = {"X-SLURM-USER-TOKEN": token or "", "Accept": "application/json"}
            headers |= {"X-SLURM-USER-NAME": self._login} if self._login else {}
            try:
                response = await within(timeout, http.request(method, path, headers=headers, **content))
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                raise NotSent(f"Could not connect to {what}: {error}") from None
            except TimeoutError:
                raise Outage(f"{what} gave no answer within {timeout:g} s") from None
            except httpx.HTTPError as error:  # its text can quote a header, and so the token
                raise Outage(f"{what} gave no usable answer ({type(error).__name__})") from None
            reply = await asyncio.to_thread(_read, response, what)
            for number, text in reply.errors if reply else ():
                error_to_raise = native.numbered_outage(number, text)
                if error_to_raise and (not raw or isinstance(error_to_raise, AccessDenied)):
                    raise error_to_raise
            return reply

        return await self._token.use(send)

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


def _read(response: httpx.Response, what: str) -> Reply | None:
    try:
        body = rest_output.loads(response.text)
    except (ValueError, RecursionError):
        body = None
    if isinstance(body, dict) and "meta" in body:
        return Reply(body)
    if response.status_code == 404:
        return None
    if response.status_code in (401, 403, 511):
        raise AccessDenied(f"{what} rejected the token (HTTP {response.status_code})")
    raise Outage(f"{what} answered HTTP {response.status_code} {response.reason_phrase}, and not in Slurm's JSON")
