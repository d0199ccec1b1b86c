"""Running commands and handling files on the submit host."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_provider_batch._model.settings import Settings
    from airflow_provider_batch._transport.base import Transport


def connect(settings: Settings) -> Transport:
    # Imported here, because helper processes import this package and must stay light.
    from airflow_provider_batch._transport.local import LocalTransport
    from airflow_provider_batch._transport.ssh import SshTransport

    return SshTransport(settings) if settings.host else LocalTransport(settings.login_setup)
