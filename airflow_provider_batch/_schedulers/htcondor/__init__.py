"""HTCondor, through its command-line tools or its Python bindings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow_provider_batch._model.errors import InvalidInput

if TYPE_CHECKING:
    from airflow_provider_batch._model.settings import Settings
    from airflow_provider_batch._schedulers.base import Scheduler
    from airflow_provider_batch._transport.base import Transport


def connect(settings: Settings, transport: Transport) -> Scheduler:
    # Imported here, so that reading a DAGMan or submit file loads no client.
    from airflow_provider_batch._schedulers.htcondor.bindings import BindingsClient, Spool
    from airflow_provider_batch._schedulers.htcondor.cli import CommandLineClient
    from airflow_provider_batch._schedulers.htcondor.scheduler import HTCondorScheduler

    where = f"Connection {settings.conn_id!r}"
    if settings.client == "cli":
        if settings.spool:
            raise InvalidInput(
                f"{where}: spool needs client=bindings, as condor_submit cannot submit first and spool later."
            )
        return HTCondorScheduler(settings, transport, CommandLineClient(settings, transport))
    if settings.client != "bindings":
        raise InvalidInput(f"{where}: client must be cli or bindings, not {settings.client!r}.")
    if settings.host:
        raise InvalidInput(
            f"{where}: client=bindings reads files on this machine. Leave host empty; set pool and schedd."
        )
    client = BindingsClient(settings, transport)
    return HTCondorScheduler(settings, transport, client, Spool(client) if settings.spool else None)
