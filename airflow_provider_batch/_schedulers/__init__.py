"""One folder per scheduler, each behind the contract in ``base``."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from airflow_provider_batch._model.conn_types import PACKAGES

if TYPE_CHECKING:
    from airflow_provider_batch._model.settings import Settings
    from airflow_provider_batch._schedulers.base import Scheduler
    from airflow_provider_batch._transport.base import Transport


def connect(settings: Settings, transport: Transport) -> Scheduler:
    scheduler: Scheduler = import_module(f"{__name__}.{PACKAGES[settings.conn_type]}").connect(settings, transport)
    return scheduler
