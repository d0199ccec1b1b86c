"""
This machine as a scheduler, with no daemon.

The queue is one SQLite file. Whoever changes it also starts the jobs that then fit, each under a detached supervisor.
A supervisor whose job has ended takes the next one, and exits when there is none, so waiting jobs cost no process.
"""

from __future__ import annotations

from airflow_provider_batch._model.conn_types import ConnectionType, Extra

CONNECTION_TYPE = ConnectionType(
    title="Batch jobs on this machine",
    scheduler=f"{__name__}.scheduler:LocalScheduler",
    settings=f"{__name__}.settings:LocalSettings",
    extras=[Extra("slots", "CPU slots", "integer", "How many CPUs jobs may use at once. Default: all")],
    is_remote=False,
    hook="airflow_provider_batch.hooks.local.LocalHook",
)
