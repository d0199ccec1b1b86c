"""What leaves a job: its return value, and the arguments of the jobs that it adds."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from . import values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import PurePath
    from typing import Any

    from .pickles import Shelf

NODE_LIMIT = 1024**2
_REFERENCE_BYTES = 600  # about what one has when Airflow has filled it in
_MOST_PICKLES = 1024  # Airflow maps over no more, unless it is told to


@cache
def _shelf() -> Shelf:
    from .pickles import Shelf

    return Shelf()


class _TooLarge(Exception):
    pass


class _Encoder(values.Encoder):
    """Nothing is pickled until ``finish``, since the whole may have to be."""

    def __init__(self, limit: int, must_exist: bool, for_xcom: bool) -> None:
        self._room, self._must_exist, self._for_xcom = limit, must_exist, for_xcom
        self._steps = limit  # each value takes a byte at least
        self._pending: list[tuple[dict[str, Any], Any, str]] = []

    def encode(self, value: Any, name: str, depth: int = 0, *, is_key: bool = False) -> Any:
        self._steps -= 1
        if self._steps < 0:
            raise _TooLarge
        return super().encode(value, name, depth, is_key=is_key)

    def fits(self, value: int | str) -> bool:
        if not self._for_xcom:
            return True
        return not values.UNSTORABLE.search(value) if isinstance(value, str) else -(2**63) <= value < 2**64

    def can_be_an_object(self, value: Mapping[Any, Any]) -> bool:
        reserved = (*values.RESERVED_KEYS * self._for_xcom, {values.TAG})
        return super().can_be_an_object(value) and not any(all(key in value for key in keys) for keys in reserved)

    def path(self, path: PurePath, name: str) -> Any:
        from pathlib import Path

        if self._must_exist and isinstance(path, Path) and not path.exists():
            raise values.CannotCross(f"{name} is the path {os.path.abspath(path)}, and nothing is there")
        # The scratch directory of a tree is shared, changes while it is in use, and is removed.
        if not self._for_xcom and _inside(os.path.abspath(path), os.environ.get("BATCH_TEMP_DIR")):
            return super().path(Path(os.path.abspath(path)), name)
        return _encoded_path(path)

    def other(self, value: Any, name: str) -> Any:
        if len(self._pending) >= _MOST_PICKLES:
            raise _TooLarge
        place: dict[str, Any] = {}
        self._pending.append((place, value, name))
        return place

    def finish(self, encoded: Any) -> Any:
        text = json.dumps(encoded)
        if len(text) + _REFERENCE_BYTES * (len(self._pending) + text.count(values.REFERENCE)) > self._room:
            raise _TooLarge
        for place, value, name in self._pending:
            place.update(_shelf().put(value, name, _encoded_path))
        return encoded


def encoded(value: Any, name: str, limit: int, *, must_exist: bool, for_xcom: bool = True, depth: int = 0) -> Any:
    """As JSON of about ``limit`` bytes at most. A dict that is too large keeps its keys, for ``multiple_outputs``."""
    encoder = _Encoder(limit, must_exist, for_xcom)
    with suppress(_TooLarge, RecursionError):
        return encoder.finish(encoder.encode(value, name, depth))
    if not depth and isinstance(value, Mapping) and 0 < len(value) <= _MOST_PICKLES and encoder.can_be_an_object(value):
        share = (limit - len(json.dumps(list(value)))) // len(value)
        if share > 2 * _REFERENCE_BYTES:
            return {
                key: encoded(each, f"{name}[{key!r}]", share, must_exist=must_exist, for_xcom=for_xcom, depth=1)
                for key, each in value.items()
            }
    return _shelf().put(value, name, _encoded_path)


def _encoded_path(path: PurePath) -> Any:
    """A reference, if there is something to refer to."""
    from pathlib import Path

    if not isinstance(path, Path):
        return values.tagged("path", str(path))
    whole = os.path.abspath(path)
    carried = _inside(whole, os.environ.get("BATCH_CARRIED"))
    place = os.path.normpath(f"/{carried}") if carried else _inside(whole, os.environ["BATCH_DIR"]) or whole
    return {values.REFERENCE: 1, "path": place} if path.exists() else values.tagged("path", whole)


def _inside(path: str, directory: str | None) -> str | None:
    """The path from ``directory``, if it is in there."""
    from pathlib import PurePath

    for resolve in (os.path.abspath, os.path.realpath) if directory else ():
        with suppress(ValueError):
            return str(PurePath(resolve(path)).relative_to(resolve(str(directory))))
    return None
