"""Running commands and handling files on the submit host."""

from __future__ import annotations

from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._transport.base import Transport
from airflow_provider_batch._transport.local import LocalTransport
from airflow_provider_batch._transport.ssh import SshTransport


def connect(settings: Settings) -> Transport:
    return SshTransport(settings) if settings.host else LocalTransport(settings.login_setup)
