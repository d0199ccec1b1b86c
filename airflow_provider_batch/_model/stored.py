"""
Our records as JSON values, and back.

The names and defaults of a record's fields are its stored format: unknown keys are ignored, and defaults are left out.
So a default never changes, and a field that is renamed in the code keeps its first name here.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter

from airflow_provider_batch._model.errors import TooNew, Unreadable

Record = TypeVar("Record")

_STORED_NAMES = {
    "failures": "setbacks",
    "policy_states": "memories",
    "cancel_reason": "ending",
    "is_stopped": "abandoned",
}
_CONFIG = ConfigDict(
    ser_json_timedelta="float", alias_generator=lambda name: _STORED_NAMES.get(name, name), serialize_by_alias=True
)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # A dataclass takes no config directly, but inherits that of a list around it.
    return TypeAdapter(list[kind], config=_CONFIG)


def prepare(*kinds: Any) -> None:
    """Spend now the milliseconds that the first use of each kind would."""
    for kind in kinds:
        _adapter(kind)


def encode(record: object, *, complete: bool = False) -> dict[str, Any]:
    """Durations become seconds. Fields at their default are left out, unless ``complete``."""
    kind: Any = type(record)
    fields: dict[str, Any] = _adapter(kind).dump_python([record], mode="json", exclude_defaults=not complete)[0]
    return fields


def decode(kind: type[Record], fields: object) -> Record:
    record: Record = _adapter(cast(Any, kind)).validate_python([fields])[0]
    return record


def check_version(stored: Mapping[str, Any], current: int, what: str) -> None:
    version = stored.get("version") if isinstance(stored, Mapping) else None
    if not isinstance(version, int):
        raise Unreadable(f"This is not {what}: it has no format version.")
    if version > current:
        raise TooNew(
            f"This is {what} of format version {version}, and this release reads up to version {current}. "
            "Upgrade airflow-provider-batch on every Airflow component."
        )


@contextlib.contextmanager
def reading(what: str, advice: str = "") -> Iterator[None]:
    """Around the parsing of something that we stored, and that anything may have happened to since."""
    try:
        yield
    except Unreadable:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        # pydantic's own text would quote the content, which may hold a secret.
        fault = "it is not whole JSON" if isinstance(error, json.JSONDecodeError) else "it has the wrong shape"
        raise Unreadable(f"{what} is damaged: {fault}. {advice}".strip()) from None
