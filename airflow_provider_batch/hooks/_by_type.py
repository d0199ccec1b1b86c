"""Airflow wants a hook class for each connection type. A type that names none finds one here, under its own name."""

from __future__ import annotations

from functools import cache

from airflow_provider_batch._model import conn_types
from airflow_provider_batch.hooks.batch import BatchHook


@cache
def __getattr__(conn_type: str) -> type[BatchHook]:
    if (declared := conn_types.working().get(conn_type)) is None:
        raise AttributeError(f"There is no connection type {conn_type!r}")
    names = {"conn_type": conn_type, "hook_name": declared.title, "default_conn_name": f"{conn_type}_default"}
    return type(conn_type, (BatchHook,), {"__module__": __name__, **names})
