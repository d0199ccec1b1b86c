"""One connection, as one event loop uses it."""

from __future__ import annotations

from functools import cached_property

from airflow_provider_batch._site.access import Access
from airflow_provider_batch._site.poller import Poller


class Site(Access):
    """Access to a connection, and the one poller that all who wait on it share."""

    @cached_property
    def poller(self) -> Poller:
        return Poller(self)

    async def __aenter__(self) -> Site:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.scheduler.close()
