"""The extras of an HTCondor connection."""

from __future__ import annotations

from pydantic import Field

from airflow_provider_batch._schedulers.token import TokenSettings


class HTCondorSettings(TokenSettings):
    pool: str | None = None
    schedd: str | None = None
    file_transfer: bool = False
    spool: bool = False
    site_attribute: str = Field(
        default="Machine", pattern=r"^[A-Za-z_]\w*$", description="must be the name of a ClassAd attribute"
    )
