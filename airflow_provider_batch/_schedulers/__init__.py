"""One folder per scheduler, each behind the contract in ``base``."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_provider_batch._model.settings import Settings
    from airflow_provider_batch._schedulers.base import Scheduler
    from airflow_provider_batch._transport.base import Transport

# Connection type to package. Each package has ``connect(settings, transport)``, which picks the client.
PACKAGES = {"slurm": "slurm", "htcondor": "htcondor", "batch_local": "local"}


def connect(settings: Settings, transport: Transport) -> Scheduler:
    scheduler: Scheduler = import_module(f"{__name__}.{PACKAGES[settings.conn_type]}").connect(settings, transport)
    return scheduler
