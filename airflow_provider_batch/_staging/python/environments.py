"""The Python environment that a function's ``requirements`` ask for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.python.requirements import lines_of


def spec_fields(
    requirements: object, python: str | Sequence[str] | None, dag_folder: str | os.PathLike[str] | None
) -> dict[str, Any]:
    """Arguments for ``JobSpec``, or none if nothing is required. A file's path starts from ``dag_folder``."""
    if requirements is None or not (lines := lines_of(requirements, Path(dag_folder or "."))):
        return {}
    argv = [python] if isinstance(python, str | os.PathLike) else ["python3"] if python is None else python
    if not isinstance(argv, Sequence) or not argv or not argv[0]:
        raise InvalidInput("python must name the interpreter on the cluster, such as 'python3'.")
    return {"requirements": lines, "python": list(argv)}


async def with_environment(site: Site, spec: JobSpec, log: Log) -> JobSpec:
    """Called in a worker, before anything is submitted."""
    return spec
