"""Slurm: one scheduler, reached through its commands, slurmrestd or pyslurm."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from airflow_provider_batch._model.conn_types import ConnectionType, Extra
from airflow_provider_batch._model.resources import check_names

if TYPE_CHECKING:
    from airflow_provider_batch._schedulers.base import Scheduler
    from airflow_provider_batch._schedulers.slurm.settings import SlurmSettings
    from airflow_provider_batch._transport.base import Transport

CONNECTION_TYPE = ConnectionType(
    title="Slurm",
    scheduler=f"{__name__}:connect",
    settings=f"{__name__}.settings:SlurmSettings",
    extras=[
        Extra("client", "Client", "string", "How Slurm is reached: cli, rest or pyslurm. Default: cli"),
        Extra("token", "Token", "secret", "A Slurm JWT"),
        Extra("token_command", "Token command", "string", "Shell lines on the submit host that print a new token"),
        Extra("rest_url", "REST URL", "string", "Where slurmrestd listens, for the client `rest`"),
        Extra("memory_per_cpu", "Memory per CPU", "boolean", "The site wants --mem-per-cpu, not --mem"),
    ],
    variables=["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"],
    hook="airflow_provider_batch.hooks.slurm.SlurmHook",
)

_CLIENTS = {"cli": ("cli", "CliClient"), "rest": ("rest", "RestClient"), "pyslurm": ("pyslurm_client", "PyslurmClient")}


def connect(settings: SlurmSettings, transport: Transport) -> Scheduler:
    # Imported here, so that the local backend can read directives without loading any client.
    from airflow_provider_batch._schedulers.slurm.scheduler import SlurmScheduler

    check_names([settings.client], _CLIENTS, "Slurm client")
    module, name = _CLIENTS[settings.client]
    client = getattr(import_module(f"{__name__}.{module}"), name)(settings, transport)
    return SlurmScheduler(settings, transport, client)
