"""The extras of a Slurm connection."""

from __future__ import annotations

from pydantic import Field

from airflow_provider_batch._schedulers.token import TokenSettings


class SlurmSettings(TokenSettings):
    memory_per_cpu: bool = False
    rest_url: str | None = Field(
        default=None,
        pattern=r"^https?://[^\s@?#]+$",
        description="must be like https://host:6820, with no login or query in it",
    )
