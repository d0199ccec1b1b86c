"""What a job asks of the site."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.units import (
    MIB,
    format_duration,
    format_size,
    parse_count,
    parse_size,
    parse_walltime,
)

AMOUNTS = ("cpus", "memory", "disk", "gpus", "nodes", "ntasks", "ntasks_per_node", "walltime")
_TYPED_GPUS = re.compile(r"(?:gpu:)?(?:([A-Za-z0-9][\w.+-]*):)?([^:]*)", re.ASCII)
_OF_ONE_MACHINE = {"gpus": "{} GPUs", "cpus": "{} CPUs", "memory": "{} of memory", "disk": "{} of disk"}


@dataclass(frozen=True)
class Resources:
    """
    Amounts and placement. None means the site's default.

    :param cpus: for each task
    :param memory: MiB, and so is ``disk``
    :param gpu_type: the ``a100`` of ``gpus="a100:2"``. It goes wherever ``gpus`` goes.
    """

    cpus: int | None = None
    memory: int | None = None
    disk: int | None = None
    gpus: int | None = None
    nodes: int | None = None
    walltime: timedelta | None = None
    partition: str | None = None
    account: str | None = None
    priority: int | None = None
    sites: tuple[str, ...] | None = None
    exclude_sites: tuple[str, ...] | None = None
    ntasks: int | None = None
    ntasks_per_node: int | None = None
    gpu_type: str | None = None

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Resources:
        """Read what a user wrote, such as ``{"memory": "16G"}``."""
        check_names(values, _PARSERS, "resource")
        given = {name: _PARSERS[name](value, name) for name, value in values.items() if value is not None}
        if "gpus" in given:
            given["gpu_type"], given["gpus"] = given["gpus"]
        if (tasks := given.get("ntasks", 0)) > given.get("nodes", tasks) * given.get("ntasks_per_node", tasks):
            raise InvalidInput(
                f"ntasks={tasks} do not fit nodes={given['nodes']} with ntasks_per_node={given['ntasks_per_node']}."
            )
        return cls(**given)

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def arguments(self) -> dict[str, Any]:
        """What ``parse`` makes these from."""
        given = self.given()
        if gpu_type := given.pop("gpu_type", None):
            given["gpus"] = f"{gpu_type}:{self.gpus}"
        return given

    def over(self, weaker: Resources) -> Resources:
        """These values, and those of ``weaker`` where we have none."""
        return replace(weaker if self.gpus is None else replace(weaker, gpu_type=None), **self.given())

    def completed_by(self, asked: Resources) -> Resources:
        """What a scheduler reports of a request, and what it does not report from ``asked``."""
        return replace(asked, **self.given())

    @property
    def tasks(self) -> int:
        """On all nodes together."""
        return self.ntasks or (self.nodes or 1) * (self.ntasks_per_node or 1)

    def clamp(self, limits: Resources) -> tuple[Resources, list[str]]:
        """The request within a connection's limits, and a warning for each value that was cut."""
        asked, allowed = self.given(), limits.given()
        cut = {name: allowed[name] for name in AMOUNTS if name in allowed.keys() & asked if asked[name] > allowed[name]}
        warnings = [
            f"{name} of {format_amount(name, asked[name])} is above the connection's limit; "
            f"asking for {format_amount(name, limit)} instead"
            for name, limit in cut.items()
        ]
        return replace(self, **cut, gpu_type=None if cut.get("gpus") == 0 else self.gpu_type), warnings

    def beyond(self, sizes: Collection[Resources], what: str) -> str | None:
        """This request beside the largest of ``sizes``, unless one of them holds it. ``what`` names one: "node"."""
        asked = {name: amount for name in _OF_ONE_MACHINE if (amount := getattr(self, name))}
        lacks = [{name for name in asked if asked[name] > (getattr(size, name) or 0)} for size in sizes]
        if not lacks or not all(lacks):
            return None
        # What all lack is the cause. If each lacks something else, it is the combination.
        names = [name for name in asked if name in (set.intersection(*lacks) or set.union(*lacks))]
        largest = max(sizes, key=lambda size: [getattr(size, name) or 0 for name in names])
        wanted, had = (
            " with ".join(_OF_ONE_MACHINE[name].format(format_amount(name, getattr(each, name) or 0)) for name in names)
            for each in (self, largest)
        )
        return f"it asks for {wanted}, and the largest {what} has {had}"


def format_amount(name: str, value: Any) -> str:
    if name in ("memory", "disk"):
        return format_size(value * MIB)
    return format_duration(value) if name == "walltime" else str(value)


def overrides(argument: str, value: Any, what: str) -> str:
    """The warning that an argument has won over ``what`` the user wrote in the scheduler's own words."""
    text = ",".join(value) if isinstance(value, tuple) else format_amount(argument, value)
    return f"The argument {argument} ({text}) overrides {what}"


def check_names(given: Iterable[str], known: Collection[str], what: str) -> None:
    """Refuse a misspelt name, and suggest the right one."""
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name).lower(), list(known), n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(sorted(known))}."
            raise InvalidInput(f"Unknown {what} {name!r}. {hint}")


def parse_line(value: object, name: str) -> str:
    """Text that must fit on one line of a scheduler's input."""
    text = str(value)
    if not text.strip() or re.search(r"[\x00-\x1f\x7f]", text):
        raise InvalidInput(f"{name}={value!r} must be one line of text, and not empty.")
    return text


def _parse_names(value: object, name: str) -> tuple[str, ...]:
    """From a list, from text with commas, or from a list as a template prints it."""
    if isinstance(value, list | tuple | set | frozenset):
        names = value if isinstance(value, list | tuple) else sorted(value, key=str)
    elif re.fullmatch(r"""[\[(](?:\s*(['"])[^'"]*\1\s*,?)*\s*[\])]""", text := str(value).strip()):
        names = re.findall(r"""['"]([^'"]*)['"]""", text)
    else:
        names = re.split(r",(?![^\[]*\])", text)  # a comma inside brackets belongs to a Slurm host list: c[1,3]
    return tuple(parse_line(str(each).strip(), name) for each in names)


def _parse_gpus(value: object, name: str) -> tuple[str | None, int]:
    match = _TYPED_GPUS.fullmatch(str(value).strip())
    with contextlib.suppress(InvalidInput):
        if match:
            count = parse_count(match[2], name, least=0)
            return match[1] if count else None, count
    raise InvalidInput(f"{name}={value!r} is not a number of at least 0, nor a type and a number such as 'a100:2'.")


def _parse_partitions(value: object, name: str) -> str:
    return parse_line(",".join(_parse_names(value, name)), name)


def _parse_account(value: object, name: str) -> str:
    if len(names := _parse_names(value, name)) != 1:
        raise InvalidInput(f"{name}={value!r} must be one name.")
    return names[0]


_PARSERS: dict[str, Callable[[object, str], Any]] = {
    "cpus": parse_count,
    "memory": parse_size,
    "disk": parse_size,
    "gpus": _parse_gpus,
    "nodes": parse_count,
    "ntasks": parse_count,
    "ntasks_per_node": parse_count,
    "walltime": parse_walltime,
    "partition": _parse_partitions,
    "account": _parse_account,
    "priority": partial(parse_count, least=-(2**31) + 3),
    "sites": _parse_names,
    "exclude_sites": _parse_names,
}
RESOURCE_NAMES = tuple(_PARSERS)
