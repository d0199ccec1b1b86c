"""
This machine as a scheduler, with no daemon.

The queue is one SQLite file. Whoever changes it also starts the jobs that then fit, each under a detached supervisor.
A supervisor whose job has ended takes the next one, and exits when there is none, so waiting jobs cost no process.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_provider_batch._model.settings import Settings
    from airflow_provider_batch._schedulers.base import Scheduler
    from airflow_provider_batch._transport.base import Transport


def connect(settings: Settings, transport: Transport) -> Scheduler:
    # Every supervisor imports this package, and must not pay for pydantic and asyncio.
    from airflow_provider_batch._schedulers.local.scheduler import LocalScheduler

    return LocalScheduler(settings, transport)
