"""One folder per scheduler, each behind the contract in ``base``, and each found through its entry point."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow_provider_batch._model import conn_types

if TYPE_CHECKING:
    from airflow_provider_batch._model.settings import Settings
    from airflow_provider_batch._schedulers.base import Scheduler
    from airflow_provider_batch._transport.base import Transport


def connect(settings: Settings, transport: Transport) -> Scheduler:
    make = conn_types.resolve(settings.conn_type, conn_types.load(settings.conn_type).scheduler)
    try:
        scheduler: Scheduler = make(settings, transport)
    except TypeError as error:  # it lacks a method, or is no scheduler
        raise conn_types.broken(settings.conn_type, str(error)) from error
    return scheduler
