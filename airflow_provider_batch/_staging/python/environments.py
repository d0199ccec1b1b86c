"""The Python environment that a function's ``requirements`` ask for."""

from __future__ import annotations

from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site


async def with_environment(site: Site, spec: JobSpec, log: Log) -> JobSpec:
    """Called in a worker, before anything is submitted."""
    return spec
