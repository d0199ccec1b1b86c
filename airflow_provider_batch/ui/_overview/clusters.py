"""The connections that the page asks, and their latest answers. All viewers share those, and each sees a part."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from airflow.sdk import conf

from airflow_provider_batch._admin import usage
from airflow_provider_batch._airflow.connections import load_settings, settings_of
from airflow_provider_batch._airflow.database import Database
from airflow_provider_batch._airflow.defaults import LOCAL_CONN_ID
from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.time_limit import within
from airflow_provider_batch.ui._masking import teach_masker
from airflow_provider_batch.ui._overview.live import LiveJobs, Queued
from airflow_provider_batch.ui._overview.months import Month
from airflow_provider_batch.ui._sharing import QUERY_SECONDS, Recent

Value = TypeVar("Value")

RECORD_SECONDS = 60.0
PATIENCE_SECONDS = 3.0
LOAD_SECONDS = 120.0
_LIST_SECONDS = 30
_VARIABLE = "AIRFLOW_CONN_"

log = logging.getLogger(__name__)


def connection_ids() -> list[str]:
    """A secrets backend cannot be listed, so its connections are named in the option."""
    if named := conf.get("batch", "page_connections", fallback=""):
        return list(dict.fromkeys(filter(None, (each.strip() for each in named.split(",")))))
    found = set(Database().batch_connection_ids())
    for conn_id in [name.removeprefix(_VARIABLE).lower() for name in os.environ if name.startswith(_VARIABLE)]:
        with contextlib.suppress(InvalidInput):  # most are of other types
            found.add(load_settings(conn_id).conn_id)
    # Every Airflow has the local connection, and asking it would set up its queue on this machine.
    if LOCAL_CONN_ID not in found and os.path.isdir(os.path.expanduser(load_settings(LOCAL_CONN_ID).work_dir)):
        found.add(LOCAL_CONN_ID)
    return sorted(found)


@dataclass(frozen=True)
class Answer(Generic[Value]):
    """With neither ``value`` nor ``problem``, the first answer has yet to come."""

    value: Value | None = None
    problem: str = ""


class _Latest(Generic[Value]):
    """Loads only while someone is looking. Whoever comes during a slow load gets the answer before it."""

    def __init__(self) -> None:
        self._answer: Answer[Value] = Answer()
        self._loading: asyncio.Task[None] | None = None
        self._begun_at, self._next_at = 0.0, -math.inf

    async def get(self, load: Callable[[], Awaitable[Value]], good_for: float, patience: float) -> Answer[Value]:
        if (now := time.monotonic()) >= self._next_at:
            self._begun_at, self._next_at = now, math.inf
            self._loading = asyncio.create_task(self._load(load, good_for))
        if self._loading and not self._loading.done():
            await asyncio.wait([self._loading], timeout=max(0, self._begun_at + patience - now))
        return self._answer

    async def _load(self, load: Callable[[], Awaitable[Value]], good_for: float) -> None:
        try:
            self._answer = Answer(await within(LOAD_SECONDS, load()))
        except (BatchError, TimeoutError) as error:
            self._answer = Answer(problem=str(error) or "The site did not answer in time.")
        except Exception as error:  # whatever it is, the other connections are still shown
            log.exception("The Batch jobs page could not ask a connection")
            self._answer = Answer(problem=f"Unexpected {type(error).__name__}. The API server's log has more.")
        finally:
            self._next_at = time.monotonic() + good_for


class Cluster:
    def __init__(self, conn_id: str) -> None:
        self.conn_id = conn_id
        self._site: Site | None = None
        self._live = LiveJobs()
        self._queue: _Latest[list[Queued]] = _Latest()
        self._records: dict[Month, _Latest[usage.Record]] = defaultdict(_Latest)

    @property
    def title(self) -> str:
        return self._site.scheduler.title if self._site else ""

    async def queue(self) -> Answer[list[Queued]]:
        async def load() -> list[Queued]:
            return await self._live.look(await self._current_site())

        seconds = max(QUERY_SECONDS, self._site.settings.poll_interval if self._site else 0)
        return await self._queue.get(load, seconds, PATIENCE_SECONDS)

    async def record(self, month: Month, patience: float) -> Answer[usage.Record]:
        async def load() -> usage.Record:
            return await usage.read(await self._current_site(), month.start, month.following.start)

        return await self._records[month].get(load, RECORD_SECONDS, patience)

    async def _current_site(self) -> Site:
        if self._site:
            await self._site.reload()
            return self._site
        settings = await settings_of(self.conn_id)
        self._site = self._site or Site(settings, partial(settings_of, self.conn_id), create=False)
        return self._site


class Clusters:
    """It belongs to one event loop."""

    def __init__(self) -> None:
        self._known: dict[str, Cluster] = {}
        self._recent = Recent(_LIST_SECONDS)

    async def all(self) -> list[Cluster]:
        await self._recent.get("secrets", lambda: asyncio.to_thread(teach_masker))
        ids = await self._recent.get("ids", lambda: asyncio.to_thread(connection_ids))
        return [self._known.setdefault(conn_id, Cluster(conn_id)) for conn_id in ids]
