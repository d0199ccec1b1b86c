"""From Airflow connections to sites."""

from __future__ import annotations

import asyncio
import json
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_provider_batch._airflow import compat
from airflow_provider_batch._airflow.background import Background
from airflow_provider_batch._airflow.defaults import LOCAL_CONN_ID, LOCAL_CONN_TYPE
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._site.batcher import Batcher
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.retry import jittered_delay, keep_trying
from airflow_provider_batch._site.site import Site

Answer = TypeVar("Answer")


def load_settings(conn_id: str, *, may_be_implicit: bool = True) -> Settings:
    if may_be_implicit and conn_id == LOCAL_CONN_ID:
        try:
            return settings_from(BaseHook.get_connection(conn_id))
        except AirflowNotFoundException:
            return Settings.parse({}, conn_id=conn_id, conn_type=LOCAL_CONN_TYPE)
    return settings_from(_connection(conn_id))


async def settings_of(conn_id: str, *, may_be_implicit: bool = True) -> Settings:
    return await asyncio.to_thread(load_settings, conn_id, may_be_implicit=may_be_implicit)


def settings_from(connection: Connection) -> Settings:
    conn_type = (connection.conn_type or "").replace("-", "_")  # a URI cannot have an underscore in its scheme
    extra = _extra(connection)
    login = _login(connection)
    if ssh_conn_id := extra.get("ssh_conn_id"):
        lender = _connection(ssh_conn_id)
        lent = _extra(lender)
        if lent.get("private_key_passphrase"):
            login.setdefault("password", lent["private_key_passphrase"])
        login = _login(lender) | login
        extra = {name: lent.get(name) for name in ("key_file", "private_key")} | _host_key(lent, login) | extra
    return Settings.parse(extra, conn_id=connection.conn_id, conn_type=conn_type, **login)


def _connection(conn_id: str) -> Connection:
    try:
        return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise InvalidInput(
            f"There is no connection {conn_id!r}. Add it under Admin > Connections, "
            f"or use conn_id={LOCAL_CONN_ID!r} to run on this machine."
        ) from None


def _login(connection: Connection) -> dict[str, Any]:
    return {name: value for name in ("host", "port", "login", "password") if (value := getattr(connection, name))}


def _extra(connection: Connection) -> dict[str, Any]:
    # extra_dejson would turn broken JSON into no extras at all.
    try:
        extra = json.loads(connection.extra or "{}")
    except ValueError as error:
        raise InvalidInput(f"The extras of connection {connection.conn_id!r} are not JSON: {error}") from None
    if not isinstance(extra, dict):
        raise InvalidInput(f"The extras of connection {connection.conn_id!r} must be a JSON object.")
    return {name: value for name, value in extra.items() if value not in (None, "")}


def _host_key(ssh_extra: dict[str, Any], login: dict[str, Any]) -> dict[str, str]:
    """The SSH provider's ``host_key`` as a known_hosts line. Its ``no_host_key_check`` is not honoured."""
    if not (key := ssh_extra.get("host_key")):
        return {}
    host = login.get("host") if login.get("port", 22) == 22 else f"[{login.get('host')}]:{login['port']}"
    return {"known_hosts": f"{host} {key if ' ' in key else f'ssh-rsa {key}'}"}


def site_for(settings: Settings) -> Site:
    """A site that takes up later edits to its connection."""
    # Airflow reports a failed look-up as "not found", which must not turn a real batch_local into the implicit one.
    is_implicit = settings.model_fields_set <= {"conn_id", "conn_type"}
    site = Site(settings, lambda: settings_of(settings.conn_id, may_be_implicit=is_implicit))
    site.metrics.sink = compat.metrics_sink()
    return site


class _SharedSites:
    def __init__(self) -> None:
        self._sites: dict[str, Site] = {}
        self.get: Batcher[str, Site | Exception] = Batcher(self._load)

    async def _load(self, conn_ids: list[str]) -> list[Site | Exception]:
        loaded: dict[str, Site | Exception] = {}
        for conn_id in dict.fromkeys(conn_ids):
            try:
                if conn_id in self._sites:
                    await self._sites[conn_id].reload_if_possible()
                else:
                    self._sites[conn_id] = site_for(await settings_of(conn_id))
                loaded[conn_id] = self._sites[conn_id]
            except Exception as error:
                loaded[conn_id] = error
        return [loaded[conn_id] for conn_id in conn_ids]


_shared: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _SharedSites] = weakref.WeakKeyDictionary()


async def shared_site(conn_id: str, log: Log) -> Site:
    """The site that all triggers on this event loop share. Waits for a connection that cannot be loaded."""
    sites = _shared.setdefault(asyncio.get_running_loop(), _SharedSites())

    async def load() -> Site:
        if isinstance(site := (await sites.get([conn_id]))[0], Exception):
            raise site
        return site

    def pause(error: Exception, failures: int) -> float:
        if failures == 1:
            log.warning("The triggerer cannot load the connection. Jobs are left alone, and we keep trying. %s", error)
        return jittered_delay(failures, first=5)

    return await keep_trying(load, Exception, pause)


def run_on_site(conn_id: str, work: Callable[[Site], Awaitable[Answer]]) -> Answer:
    """Use the async core from synchronous code."""
    settings = load_settings(conn_id)

    async def run() -> Answer:
        async with site_for(settings) as site:
            return await work(site)

    return Background(run()).result()
