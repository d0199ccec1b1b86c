"""What a job may write to ``$BATCH_RESULT``. Each limit is checked here, where the value enters."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from airflow_provider_batch._model.errors import BadResult
from airflow_provider_batch._model.units import MIB, format_size

MAX_RESULT_BYTES = 16 * MIB  # results end up in Airflow's database
MAX_DEPTH = 200  # its API takes a little more

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
# Airflow's serialiser refuses a dict with the first two keys, and takes one with both others for an object.
_RESERVED_KEYS = ({"__classname__"}, {"__id__"}, {"__type", "__var"})
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def check_result_size(size: int, what: str, limit: int = MAX_RESULT_BYTES) -> None:
    if size > limit:
        raise BadResult(
            f"{what} has {format_size(size)}, and the limit is {format_size(limit)}. "
            "Write large data to a file, and return its path."
        )


def parse_result(data: bytes, path: str) -> Any:
    try:
        return parse_json(data) if data.strip() else None
    except ValueError as error:
        # No excerpt: a secret that it cuts short could not be hidden.
        hint = " Text needs double quotes." if isinstance(error, json.JSONDecodeError) and not error.pos else ""
        message = f"What the job wrote to $BATCH_RESULT ({path}) is not JSON that we take: {error}.{hint}"
        raise BadResult(message) from None


def parse_json(data: bytes) -> Any:
    try:
        value = json.loads(data, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    could_be_too_deep = data.count(b"[") + data.count(b"{") > MAX_DEPTH
    if could_be_too_deep and any(isinstance(part, list | dict) and depth >= MAX_DEPTH for part, depth in _parts(value)):
        raise ValueError(_TOO_DEEP)
    return value


def check_fits_xcom(value: Any, directory: str | None) -> None:
    """For a result that a task will return. Airflow would fail the whole task on it, or change it."""
    for part, _ in _parts(value):
        if isinstance(part, str) and _UNSTORABLE.search(part):
            fault = "a string with a NUL character or half of a surrogate pair"
        elif isinstance(part, int) and not -(2**63) <= part < 2**64:
            fault = "an integer of more than 64 bits"
        elif isinstance(part, dict) and (keys := next((each for each in _RESERVED_KEYS if each <= part.keys()), None)):
            fault = f"an object with {' and '.join(sorted(keys))}, which Airflow reserves"
        else:
            continue
        raise BadResult(f"The result in {directory} cannot be an XCom: it holds {fault}.")


def _parts(value: Any) -> Iterator[tuple[Any, int]]:
    """Every value and key in it, with the number of lists and objects around it."""
    level, depth = [value], 0
    while level:
        below: list[Any] = []
        for part in level:
            yield part, depth
            if isinstance(part, list | dict):
                below += [*part, *part.values()] if isinstance(part, dict) else part
        level, depth = below, depth + 1


def _finite(text: str) -> float:
    """Python reads 1e999 as infinity, which Airflow's database would then refuse."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
