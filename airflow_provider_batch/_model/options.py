"""``options`` that are given by connection type. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from airflow_provider_batch._model.resources import check_names


def options_for(options: Mapping[str, Any], *conn_types: str, known: Collection[str] | None = None) -> dict[str, Any]:
    """
    Those that stand by themselves, and over them those under these types. The last type is the strongest.

    :param known: all types that there are, to catch a misspelt one
    """
    by_type = {name: own for name, own in options.items() if isinstance(own, Mapping)}
    if known:
        check_names(by_type, known, "connection type in options,")
    chosen = {name: value for name, value in options.items() if name not in by_type}
    for conn_type in conn_types:
        chosen |= {str(name): value for name, value in by_type.get(conn_type, {}).items()}
    return chosen
