"""HTCondor, through its command-line tools or its Python bindings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow_provider_batch._model.conn_types import ConnectionType, Extra
from airflow_provider_batch._model.errors import InvalidInput

if TYPE_CHECKING:
    from airflow_provider_batch._schedulers.base import Scheduler
    from airflow_provider_batch._schedulers.htcondor.settings import HTCondorSettings
    from airflow_provider_batch._transport.base import Transport

CONNECTION_TYPE = ConnectionType(
    title="HTCondor",
    scheduler=f"{__name__}:connect",
    settings=f"{__name__}.settings:HTCondorSettings",
    extras=[
        Extra("client", "Client", "string", "How HTCondor is reached: cli or bindings. Default: cli"),
        Extra("token", "Token", "secret", "An HTCondor IDTOKEN"),
        Extra("token_command", "Token command", "string", "Shell lines on the submit host that print a new token"),
        Extra("pool", "Pool", "string", "The collector, as host or host:port"),
        Extra("schedd", "Schedd", "string", "The schedd's name"),
        Extra(
            "file_transfer",
            "File transfer",
            "boolean",
            "The pool's machines cannot see work_dir, so jobs take it along",
        ),
        Extra("spool", "Spool", "boolean", "The schedd cannot see work_dir. Needs the client `bindings`."),
        Extra("x509_proxy", "X.509 proxy", "string", "Path on the submit host of the proxy that jobs are given"),
        Extra(
            "proxy_command", "Proxy command", "string", "Shell lines there that write a new proxy to $X509_USER_PROXY"
        ),
        Extra(
            "site_attribute", "Site attribute", "string", "The machine attribute that `sites` matches. Default: Machine"
        ),
    ],
    variables=["CONDOR_CONFIG", "_CONDOR_*", "_condor_*"],
    hook="airflow_provider_batch.hooks.htcondor.HTCondorHook",
)


def connect(settings: HTCondorSettings, transport: Transport) -> Scheduler:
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
