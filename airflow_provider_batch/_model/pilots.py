"""Jobs that each run many items: what the author asks for, and what one of them asks of the site. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from datetime import timedelta

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import Resources, check_names, format_amount
from airflow_provider_batch._model.units import parse_count, parse_duration, parse_walltime

MOST_JOBS, MOST_SLOTS = 1000, 1024
_USUAL_WALLTIME = timedelta(hours=1)
_PER_SLOT = ("cpus", "memory", "disk", "gpus")
_OPTIONS_FOR_AMOUNTS = re.compile(
    r"c|t|G|N|n|cpus[-_]per[-_]\w+|mem([-_]per[-_]\w+)?|tmp|time|gres|gpus[\w-]*|nodes|ntasks[\w-]*"
    r"|(?i:request_?(cpus|memory|disk|gpus)|allowed_(job|execute)_duration)"
)


@dataclass(frozen=True)
class Pilots:
    """The argument ``pilots``."""

    jobs: int = 1
    slots: int = 1
    walltime: timedelta | None = None
    idle: timedelta = timedelta(minutes=1)

    @classmethod
    def parse(cls, given: object) -> Pilots | None:
        if given is None:
            return None
        if not isinstance(given, Mapping):
            return cls(_count(given, "pilots", MOST_JOBS))
        check_names(given, [each.name for each in fields(cls)], "pilots key")
        values = vars(cls()) | {name: value for name, value in given.items() if value is not None}
        return cls(
            _count(values["jobs"], "pilots['jobs']", MOST_JOBS),
            _count(values["slots"], "pilots['slots']", MOST_SLOTS),
            None if values["walltime"] is None else parse_walltime(values["walltime"], "pilots['walltime']"),
            parse_duration(values["idle"], "pilots['idle']"),
        )

    def walltime_for(self, item: Resources) -> timedelta:
        return self.walltime or max(_USUAL_WALLTIME, 2 * (item.walltime or timedelta()))

    def check_fits(self, item: Resources, options: Mapping[str, object]) -> None:
        if item.tasks > 1 or (item.nodes or 1) > 1:
            raise InvalidInput("pilots cannot be used with items of several nodes or tasks. Leave pilots out.")
        if item.walltime and item.walltime > self.walltime_for(item):
            own, theirs = (format_amount("walltime", each) for each in (self.walltime_for(item), item.walltime))
            raise InvalidInput(f"pilots['walltime'] of {own} is shorter than an item's walltime of {theirs}.")
        if name := next((each for each in options if _OPTIONS_FOR_AMOUNTS.fullmatch(each.lstrip("-"))), None):
            raise InvalidInput(
                f"pilots cannot be used with the option {name!r}, since we work out a pilot's size from an item's. "
                "Give cpus, memory, disk, gpus or walltime."
            )

    def slots_within(self, item: Resources, limits: Resources) -> int:
        amounts = [(getattr(limits, name), getattr(item, name)) for name in _PER_SLOT]
        return max(1, min([self.slots, *(most // own for most, own in amounts if most and own)]))

    def request(self, item: Resources, slots: int) -> Resources:
        amounts = {name: slots * own for name in _PER_SLOT if (own := getattr(item, name))}
        return replace(item, **amounts, walltime=self.walltime_for(item))

    def holds(self, item: Resources, node: Resources) -> bool:
        """Whether a slot that is made for ``item`` will do for a node of a tree."""
        rest = dict.fromkeys((*_PER_SLOT, "walltime"))
        is_small = all((getattr(node, name) or 0) <= (getattr(item, name) or int(name == "cpus")) for name in _PER_SLOT)
        is_short = node.walltime in (None, item.walltime) or 2 * (node.walltime or timedelta()) <= self.walltime_for(
            item
        )
        return is_small and is_short and replace(node, **rest) == replace(item, **rest)


def _count(given: object, name: str, most: int) -> int:
    if (count := parse_count(given, name)) > most:
        raise InvalidInput(f"{name}={given!r} is above the limit of {most}.")
    return count
