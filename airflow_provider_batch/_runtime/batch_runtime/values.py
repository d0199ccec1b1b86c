"""Python's values as JSON. What JSON lacks is tagged: ``{"batch_value": KIND, "value": ...}``."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import PurePath
    from typing import Any

    Readers = Mapping[str, Callable[[Any], Any]]

TAG = "batch_value"
REFERENCE = "batch_reference"
# In a call's arguments, these stand for what only the job has.
JOB, ITEM = {TAG: "job"}, {TAG: "item"}
MAX_DEPTH = 200

# Airflow's serialiser refuses a dict with the first two keys, and takes one with both others for an object.
RESERVED_KEYS = ({"__classname__"}, {"__id__"}, {"__type", "__var"})
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class CannotCross(TypeError):
    pass


def tagged(kind: str, value: Any) -> dict[str, Any]:
    return {TAG: kind, "value": value}


def type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


class Encoder:
    """A subclass says what becomes of paths, and of all that has no tag. ``name`` is for errors: ``result['a'][2]``."""

    def path(self, path: PurePath, name: str) -> Any:
        return tagged("path", str(path))

    def other(self, value: Any, name: str) -> Any:
        raise CannotCross(name)

    def fits(self, value: int | str) -> bool:
        return True

    def can_be_an_object(self, value: Mapping[Any, Any]) -> bool:
        return all(isinstance(key, str) and self.fits(key) for key in value)

    def encode(self, value: Any, name: str, depth: int = 0, *, is_key: bool = False) -> Any:
        if value is None:
            return None
        if isinstance(value, (int, str)):
            return value if self.fits(value) else self.other(value, name)
        if isinstance(value, float):
            return value if math.isfinite(value) else tagged("float", repr(float(value)))
        if depth >= MAX_DEPTH:
            raise RecursionError
        if (pathlib := sys.modules.get("pathlib")) and isinstance(value, pathlib.PurePath):
            return self.path(value, name)
        if _is_more_than_a_container(value, depth):
            return self.other(value, name)
        if isinstance(value, Mapping):
            return self._mapping(value, name, depth)
        if isinstance(value, Sequence) and not isinstance(value, (bytes, bytearray, memoryview)):
            parts = [
                self.encode(each, f"{name}[{index}]", depth + 1 + is_key, is_key=is_key)
                for index, each in enumerate(value)
            ]
            return tagged("tuple", parts) if is_key else parts
        if type(value) in (set, frozenset):
            members = [self.encode(each, f"a member of {name}", depth + 2, is_key=True) for each in value]
            return tagged(type(value).__name__, sorted(members, key=json.dumps))
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic) and value.dtype.kind in "biuf":
            return self.encode(float(value) if value.dtype.kind == "f" else value.item(), name, depth)
        return tagged_scalar(value) or self.other(value, name)

    def _mapping(self, value: Mapping[Any, Any], name: str, depth: int) -> Any:
        if self.can_be_an_object(value):
            return {key: self.encode(each, f"{name}[{key!r}]", depth + 1) for key, each in value.items()}
        pairs = [
            [
                self.encode(key, f"a key of {name}", depth + 3, is_key=True),
                self.encode(each, f"{name}[{key!r}]", depth + 3),
            ]
            for key, each in value.items()
        ]
        return tagged("dict", pairs)


def _is_more_than_a_container(value: Any, depth: int) -> bool:
    """Such as scipy's ``OptimizeResult``: a class of its own, with something in it that must be pickled."""
    is_ordinary = type(value).__module__.partition(".")[0] in ("builtins", "collections", "airflow")
    if is_ordinary or isinstance(value, tuple) or not isinstance(value, (Mapping, Sequence)):
        return False
    try:
        Encoder().encode(dict(value) if isinstance(value, Mapping) else list(value), "", depth)
    except CannotCross:
        return True
    return False


def tagged_scalar(value: Any) -> dict[str, Any] | None:
    """Airflow's dates are pendulum's, which the cluster may lack. Other subclasses hold more than a tag would."""
    if type(value).__module__.partition(".")[0] not in ("datetime", "pendulum", "uuid"):
        return None
    if isinstance(value, datetime):
        zone = getattr(value.tzinfo, "key", None)
        return tagged("datetime", [datetime.isoformat(value), zone])
    if isinstance(value, date):
        return tagged("date", date.isoformat(value))
    if isinstance(value, timedelta):
        seconds, microseconds = divmod(timedelta.__floordiv__(value, timedelta.resolution), 10**6)
        return tagged("timedelta", [seconds, microseconds])
    return tagged("uuid", str(value)) if type_name(value) == "uuid.UUID" else None


def _datetime(given: list[Any]) -> datetime:
    import zoneinfo

    moment, zone = datetime.fromisoformat(given[0]), given[1]
    with suppress(zoneinfo.ZoneInfoNotFoundError, OSError):  # the offset is right even so
        return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment
    return moment


def _uuid(given: str) -> Any:
    import uuid

    return uuid.UUID(given)


# An XCom can hold these, and reading them runs nothing.
STORABLE: Readers = {
    "datetime": _datetime,
    "date": date.fromisoformat,
    "timedelta": lambda given: timedelta(0, *given),
    "uuid": _uuid,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
}


def decode(value: Any, readers: Readers) -> Any:
    """A tag or a reference that has no reader, or that its reader refuses, stays as it is, with all that is in it."""
    if isinstance(value, list):
        return [decode(each, readers) for each in value]
    if not isinstance(value, dict):
        return value
    if REFERENCE in value:
        return readers[REFERENCE](value) if REFERENCE in readers else value
    if not is_tagged(value):
        return {key: decode(each, readers) for key, each in value.items()}
    with suppress(TypeError, ValueError, LookupError, ArithmeticError):
        return readers[value[TAG]](decode(value["value"], readers))
    return value


def is_tagged(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {TAG, "value"} and isinstance(value[TAG], str)
