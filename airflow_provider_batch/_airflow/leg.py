"""One stay of a task in a worker: from ``execute`` or a trigger's event to a deferral or the end."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from airflow_provider_batch._supervision.log import Log
from airflow_provider_batch._supervision.site import Site

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_batch.triggers._base import BaseBatchTrigger


@dataclass(frozen=True)
class Deferral:
    trigger: BaseBatchTrigger


@dataclass
class Leg(ABC):
    """``event`` has the task's ``deadline`` and, on a later leg, the trigger's news."""

    site: Site
    context: Context
    event: dict[str, Any]
    deferrable: bool
    log: Log

    @abstractmethod
    async def advance(self) -> Any:
        """Return a ``Deferral`` or the task's value, or raise."""

    @abstractmethod
    async def abandon(self, reason: str) -> None:
        """Cancel the task's jobs, as far as that can be done now."""

    async def advance_or_abandon(self) -> Any:
        try:
            return await self.advance()
        except asyncio.CancelledError:
            await self.abandon("its task was stopped in Airflow")
            raise
