"""The lines that a job appends to ``$BATCH_SPAWN``."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from airflow_provider_batch._model.errors import BadResult, InvalidInput
from airflow_provider_batch._model.references import stored_words
from airflow_provider_batch._model.resources import RESOURCE_NAMES, Resources, check_names, parse_line
from airflow_provider_batch._model.result import parse_json
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.stored import encode
from airflow_provider_batch._model.text import storable
from airflow_provider_batch._model.units import MIB, parse_count

MAX_SPAWN_BYTES = 16 * MIB

# What a node runs, as the journal keeps it: a ``command``, a ``function`` with ``args`` and ``kwargs``, or an ``item``;
# and perhaps ``name``, ``env``, ``resources`` and ``retries``.
Work = Mapping[str, Any]

_WORK_KEYS = ("command", "function", "args", "kwargs", "name", "env", "resources", "retries", *RESOURCE_NAMES)
_FUNCTION = re.compile(r"[\w.]+:[\w.]+")


@dataclass
class Spawn:
    children: list[Work] = field(default_factory=list)
    follow_on: Work | None = None
    messages: list[str] = field(default_factory=list)
    peak_memory: int | None = None


def parse_spawn(data: bytes, path: str, anchor: Callable[[Any], Any] = lambda line: line) -> Spawn:
    """Raises ``BadResult``, naming the first line that is wrong. ``anchor`` completes a line's references."""
    spawn = Spawn()
    for number, line in enumerate(data.splitlines(), 1):
        try:
            if line.strip():
                _add(spawn, anchor(parse_json(line)))
        except (ValueError, TypeError, ArithmeticError) as error:
            fault = f"it is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else str(error)
            raise BadResult(f"$BATCH_SPAWN ({path}), line {number}: {fault}") from None
    return spawn


def messages_in(data: bytes) -> list[str]:
    """What a job that failed had to say. Its last line may be cut off."""
    messages = []
    for line in data.splitlines():
        if b'"message"' in line:
            try:
                messages += parse_spawn(line, "").messages
            except BadResult:
                continue
    return messages


def _add(spawn: Spawn, line: object) -> None:
    if not isinstance(line, dict) or len(line) != 1:
        raise InvalidInput('it must be an object with one key: "child", "follow_on" or "message"')
    check_names(line, ("child", "follow_on", "message", "peak_memory"), "key")
    [(kind, value)] = line.items()
    if kind == "child":
        spawn.children.append(parse_work(value))
    elif kind == "message":
        spawn.messages.append(storable(str(value)))
    elif kind == "peak_memory":
        spawn.peak_memory = min(parse_count(value, kind, least=0), 2**62)
    elif spawn.follow_on is None:
        spawn.follow_on = parse_work(value)
    else:
        raise InvalidInput("a job can have only one follow-on")


def parse_work(given: object) -> Work:
    if not isinstance(given, dict) or ("command" in given) == ("function" in given):
        raise InvalidInput('a job must be an object with either "command" or "function"')
    check_names(given, _WORK_KEYS, "key")
    for name, kind in (("args", list), ("kwargs", dict), ("resources", dict)):
        if not isinstance(given.get(name) or kind(), kind):
            raise InvalidInput(f'"{name}" must be {"a list" if kind is list else "an object"}')
    if "function" in given and not _FUNCTION.fullmatch(str(given["function"])):
        raise InvalidInput('"function" must be written as "module:name"')
    if "command" in given and (given.get("args") or given.get("kwargs")):
        raise InvalidInput('"args" and "kwargs" belong to a "function"; give "command" as a list instead')

    work = {name: given[name] for name in ("function", "args", "kwargs") if given.get(name)}
    if "command" in given or given.get("env"):
        spec = JobSpec(command=given.get("command", "true"), env=given.get("env") or {})
        work |= {name: stored_words(getattr(spec, name)) for name in ("command", "env") if name in given}
    amounts = {name: given[name] for name in RESOURCE_NAMES if name in given} | (given.get("resources") or {})
    if amounts:
        work["resources"] = encode(Resources.parse(amounts))
    if given.get("retries") is not None:
        work["retries"] = parse_count(given["retries"], "retries", least=0)
    if given.get("name") is not None:
        work["name"] = parse_line(given["name"], "name")
    return work
