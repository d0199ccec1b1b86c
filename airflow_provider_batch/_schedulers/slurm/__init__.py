"""Slurm: one scheduler, reached through its commands, slurmrestd or pyslurm."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from airflow_provider_batch._model.resources import check_names

if TYPE_CHECKING:
    from airflow_provider_batch._model.settings import Settings
    from airflow_provider_batch._schedulers.base import Scheduler
    from airflow_provider_batch._transport.base import Transport

_CLIENTS = {"cli": ("cli", "CliClient"), "rest": ("rest", "RestClient"), "pyslurm": ("pyslurm_client", "PyslurmClient")}


def connect(settings: Settings, transport: Transport) -> Scheduler:
    # Imported here, so that the local backend can read directives without loading any client.
    from airflow_provider_batch._schedulers.slurm.scheduler import SlurmScheduler

    check_names([settings.client], _CLIENTS, "Slurm client")
    module, name = _CLIENTS[settings.client]
    client = getattr(import_module(f"{__name__}.{module}"), name)(settings, transport)
    return SlurmScheduler(settings, transport, client)
