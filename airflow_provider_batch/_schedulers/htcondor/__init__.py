"""HTCondor, through its command-line tools or its Python bindings."""

from __future__ import annotations

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._schedulers.base import Scheduler
from airflow_provider_batch._schedulers.htcondor.cli import CommandLineClient
from airflow_provider_batch._schedulers.htcondor.scheduler import HTCondorScheduler
from airflow_provider_batch._transport.base import Transport


def connect(settings: Settings, transport: Transport) -> Scheduler:
    if settings.client != "cli":
        raise InvalidInput(f"Connection {settings.conn_id!r}: client must be cli, not {settings.client!r}.")
    return HTCondorScheduler(settings, transport, CommandLineClient(settings, transport))
