"""Our records as JSON values, and back."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter

from airflow_provider_batch._model.errors import InvalidInput

Record = TypeVar("Record")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # A dataclass takes no config directly, but inherits that of a list around it.
    return TypeAdapter(list[kind], config=ConfigDict(ser_json_timedelta="float"))


def prepare(*kinds: Any) -> None:
    """Spend now the milliseconds that the first use of each kind would."""
    for kind in kinds:
        _adapter(kind)


def encode(record: object, *, complete: bool = False) -> dict[str, Any]:
    """Durations become seconds. Fields at their default are left out, unless ``complete``."""
    kind: Any = type(record)
    fields: dict[str, Any] = _adapter(kind).dump_python([record], mode="json", exclude_defaults=not complete)[0]
    return fields


def decode(kind: type[Record], fields: Mapping[str, Any]) -> Record:
    record: Record = _adapter(cast(Any, kind)).validate_python([fields])[0]
    return record


def check_version(stored: Mapping[str, Any], current: int, what: str) -> None:
    version = stored.get("version")
    if not isinstance(version, int):
        raise InvalidInput(f"This is not {what}: it has no format version")
    if version > current:
        raise InvalidInput(
            f"This is {what} of format version {version}, and this release reads up to version {current}. "
            "Upgrade airflow-provider-batch on every Airflow component."
        )
