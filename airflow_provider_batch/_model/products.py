"""What may be written in ``produces`` and ``publish``, and what a job has to hand over."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.references import Reference
from airflow_provider_batch._model.resources import parse_line

_RESERVED_KEYS = ("job", "result", "return_value", "batch_reference")
_MAX_PATTERNS = 1000


@dataclass(frozen=True, slots=True)
class Output:
    """
    Of one job that has succeeded.

    :param index: in its array; empty for a job that stands alone
    :param products: references, in the shape of ``produces``
    :param ran_in: what their names are relative to, if that is not ``directory``
    :param fetched: for ``reuse``, the files that ``outputs`` names
    """

    index: str
    directory: str
    result: Any = None
    products: Any = None
    ran_in: str | None = None
    fetched: tuple[Reference, ...] = ()

    @property
    def value(self) -> Any:
        return self.result if self.products is None else self.products


@dataclass(frozen=True)
class Delivery:
    """What a task returns, and what its jobs wrote to ``$BATCH_RESULT``. Without ``produces`` they are the same."""

    value: Any = None
    result: Any = None

    @classmethod
    def of(cls, outputs: Sequence[Output | None], *, is_array: bool) -> Delivery:
        """None stands for an item that was skipped."""
        values, results = [each and each.value for each in outputs], [each and each.result for each in outputs]
        return cls(values, results) if is_array else cls(values[0], results[0])


def parse_produces(given: object) -> Any:
    """A path, or a list or a dict of them, normalised."""
    if given is None:
        return None
    if reserved := [key for key in _RESERVED_KEYS if isinstance(given, Mapping) and key in given]:
        raise InvalidInput(f"produces cannot have the key {reserved[0]!r}, which is taken. Choose another.")
    parsed = each_pattern(given, _pattern)
    if not 0 < len(patterns_in(parsed)) <= _MAX_PATTERNS:
        raise InvalidInput(f"produces must name from 1 to {_MAX_PATTERNS} paths. For many files, use a glob.")
    return parsed


def _pattern(given: object) -> str:
    if not isinstance(given, str | os.PathLike):
        raise InvalidInput(f"produces must be a path, or a list or a dict of paths, not {type(given).__name__}.")
    text = str(given)
    if text.startswith(("/", "~/")) or ".." in text.split("/") or posixpath.normpath(text) == "." or "\0" in text:
        raise InvalidInput(f"produces has {text!r}, but takes only relative paths below where the job runs.")
    return posixpath.normpath(text)


def each_pattern(produces: Any, change: Callable[[Any], Any]) -> Any:
    """The same shape, with what ``change`` makes of each path."""
    if isinstance(produces, Mapping):
        return {str(key): each_pattern(each, change) for key, each in produces.items()}
    return [each_pattern(each, change) for each in produces] if isinstance(produces, list | tuple) else change(produces)


def patterns_in(produces: Any) -> list[str]:
    found: list[str] = []
    each_pattern(produces or [], found.append)
    return list(dict.fromkeys(found))


def parse_publish(given: object) -> str | None:
    if given is None:
        return None
    path = parse_line(given, "publish")
    if not path.startswith(("/", "~/")):
        raise InvalidInput(f"publish={path!r} must be a directory on the cluster that starts with / or ~/.")
    return path
