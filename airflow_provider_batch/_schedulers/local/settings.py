"""The extras of a ``batch_local`` connection."""

from __future__ import annotations

from pydantic import Field

from airflow_provider_batch._model.settings import Settings


class LocalSettings(Settings):
    slots: int | None = Field(default=None, ge=1)
