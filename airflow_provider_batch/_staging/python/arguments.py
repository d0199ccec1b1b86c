"""The values that a DAG gives to a function."""

from __future__ import annotations

import base64
import inspect
import io
import json
import math
import pickle
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import PurePath
from types import FunctionType, NoneType
from typing import Any

from airflow_provider_batch._model.references import is_reference
from airflow_provider_batch._runtime.batch_runtime import values
from airflow_provider_batch._staging.python.airflow_names import IS_AIRFLOWS, is_airflows

# Sees to it that the cluster has a class or a function. Returns its ``module:name`` there, if that is another.
Locate = Callable[[Any], str | None]

_SAVERS: dict[type, str] = {NoneType: "none", int: "long", FunctionType: "global"}
_SAVERS |= {kind: kind.__name__ for kind in (bool, float, bytes, bytearray, str, tuple, list, dict, type)}


class _SteadyPickler(pickle._Pickler):
    """
    Equal values give equal bytes in every process, since these become part of a fingerprint. Plain pickles differ in
    the order of sets, and in which equal strings are one object.
    """

    # Importing dill, as parts of Airflow do, changes the base's table, and the cluster may have no dill.
    dispatch = {kind: getattr(pickle._Pickler, f"save_{name}") for kind, name in _SAVERS.items()}  # noqa: RUF012

    def __init__(self, locate: Locate, *, is_for_order: bool = False) -> None:
        super().__init__(file := io.BytesIO(), protocol=4)
        self._file, self._locate, self._is_for_order = file, locate, is_for_order
        self._texts: dict[str | bytes, str | bytes] = {}

    def bytes_of(self, value: Any) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        value = self._texts.setdefault(value, value) if type(value) is str else value
        super().save(value, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, value: Any) -> str | None:
        if type(value) is dict and is_reference(value):
            raise values.CannotCross("it holds a reference, which must be an argument, or in a list or a dict")
        tag = values.tagged("path", str(value)) if isinstance(value, PurePath) else values.tagged_scalar(value)
        return json.dumps(tag) if tag else None

    def reducer_override(self, value: Any) -> Any:
        if is_airflows(value):
            raise values.CannotCross(f"{getattr(value, '__qualname__', None) or type(value).__name__} {IS_AIRFLOWS}")
        if type(value) in (set, frozenset):
            # A member may hold the set again.
            members = [len(value)] if self._is_for_order else sorted(value, key=self._order)
            return type(value), (members,)
        is_wrapper = inspect.isroutine(value) and not inspect.ismethod(value) and hasattr(value, "__wrapped__")
        if (inspect.isclass(value) or inspect.isfunction(value) or is_wrapper) and (name := self._locate(value)):
            return pkgutil.resolve_name, (name,)
        return NotImplemented

    def _order(self, member: Any) -> bytes:
        return _SteadyPickler(self._locate, is_for_order=True).bytes_of(member)


class Arguments(values.Encoder):
    def __init__(self, locate: Locate) -> None:
        self._locate = locate

    def encode(self, value: Any, name: str, depth: int = 0, *, is_key: bool = False) -> Any:
        if is_reference(value) or values.is_tagged(value):
            return dict(value)
        return super().encode(value, name, depth, is_key=is_key)

    def whole(self, value: Any, name: str) -> Any:
        try:
            return self.encode(value, name)
        except RecursionError:  # it holds itself, or is too deep for JSON
            return self.other(value, name)

    def other(self, value: Any, name: str) -> Any:
        try:
            data = _SteadyPickler(self._locate).bytes_of(value)
        except Exception as error:
            raise values.CannotCross(f"{name} is neither JSON nor can it be pickled: {error}") from None
        python = "{}.{}".format(*sys.version_info)
        return values.tagged("pickled", [values.type_name(value), python, base64.b64encode(data).decode()])

    def as_source(self, value: Any, name: str) -> str:
        """An expression for exactly this value."""
        return literal(value) or f"__import__('batch_runtime.pickles').pickles.decoded({self.other(value, name)!r})"


def literal(value: Any, depth: int = 0) -> str | None:
    """None unless it is plain data."""
    kind = type(value)
    if value is None or kind in (bool, int, str, bytes) or (kind is float and math.isfinite(value)):
        return ascii(value)
    if kind not in (list, tuple, set, dict) or depth > 50:
        return None
    parts = []
    for each in value.items() if isinstance(value, Mapping) else zip(value):
        texts = [text for part in each if (text := literal(part, depth + 1))]
        if len(texts) < len(each):
            return None
        parts.append(": ".join(texts) + ",")
    if kind is set:
        return "{" + " ".join(sorted(parts)) + "}" if parts else "{*()}"
    brackets = repr(kind())
    return brackets[0] + " ".join(parts) + brackets[1]
