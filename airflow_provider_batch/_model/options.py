"""``options`` that are given by connection type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_provider_batch._model.conn_types import installed
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import check_names


def check_options(options: Mapping[str, Any]) -> None:
    """Under a misspelt type, or beside a type's name, options would be lost without a word."""
    if not options:
        return
    check_names([name for name, own in options.items() if isinstance(own, Mapping)], installed(), "connection type")
    for name in options.keys() & installed():
        own = options[name]
        if not isinstance(own, Mapping | None) or any(isinstance(each, Mapping) for each in (own or {}).values()):
            raise InvalidInput(f"options[{name!r}] must be a dict of names and values, such as {{'qos': 'long'}}.")


def options_for(options: Mapping[str, Any], *conn_types: str) -> dict[str, Any]:
    """Those that stand by themselves, and over them those under these types. The last type is the strongest."""
    check_options(options)
    chosen = {name: value for name, value in options.items() if name not in installed()}
    for conn_type in filter(installed().__contains__, conn_types):
        chosen |= {str(name): value for name, value in (options.get(conn_type) or {}).items()}
    return chosen
