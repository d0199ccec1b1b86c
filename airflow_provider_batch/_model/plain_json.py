"""An item of a command's array, which gets JSON and no more."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any


class NotJson(TypeError):
    pass


def as_json(value: Any, name: str) -> Any:
    """The value in JSON's own types. The error names the part that cannot cross, such as ``result['a'][2]``."""
    if value is None or isinstance(value, (bool, int, str)) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Sequence) and not isinstance(value, (bytes, bytearray)):
        return [as_json(each, f"{name}[{index}]") for index, each in enumerate(value)]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise NotJson(f"{name} cannot cross as JSON: its key {key!r} is not a string")
        return {key: as_json(each, f"{name}[{key!r}]") for key, each in value.items()}
    what = repr(value) if isinstance(value, float) else f"of type {type(value).__name__}"
    raise NotJson(f"{name} cannot cross as JSON: it is {what}")
