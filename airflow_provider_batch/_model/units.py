"""Sizes, durations and counts as people write them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from datetime import timedelta
from fractions import Fraction

from airflow_provider_batch._model.errors import InvalidInput

MIB = 1024**2

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgt])(?:i?b)?|(b))?", re.IGNORECASE)
_DURATION_PART = re.compile(
    rf"({_NUMBER})\s*(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?:, )?\s*",
    re.IGNORECASE,
)
# Days, hours, minutes and seconds: as Slurm writes them, as a template prints a timedelta, and in ISO 8601.
_CLOCKS = (
    re.compile(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?"),
    re.compile(r"(?:(\d+) days?,? +)?(\d+):(\d+):(\d+(?:\.\d+)?)"),
    re.compile(rf"P(?=.)(?:(\d+)D)?(?:T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:({_NUMBER})S)?)?"),
)
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_LONGEST = timedelta(days=3650)


def parse_size(value: object, name: str) -> int:
    """MiB, rounded up. Units are binary, and a bare number is MiB."""
    match = _SIZE.fullmatch(str(value).strip())
    if not match:
        raise InvalidInput(f"{name}={value!r} is not a size. Write it like '16G', '0.5 GB' or 512 (MiB).")
    unit = (match[2] or match[3] or "m").lower()
    size: int = math.ceil(Fraction(match[1]) * 1024 ** "bkmgt".index(unit) / MIB)
    if size == 0:
        whole_node = ' For all of a node\'s memory on Slurm, write options={"mem": 0}.' * (name == "memory")
        raise InvalidInput(f"{name}={value!r} is zero.{whole_node} Leave it unset for the site's default.")
    return size


def parse_duration(value: object, name: str) -> timedelta:
    """Whole seconds, rounded up. A bare number is seconds."""
    text = str(value.total_seconds() if isinstance(value, timedelta) else value).strip()
    if re.fullmatch(_NUMBER + r"(?:e-\d+)?", text):
        seconds = Fraction(text)
    elif clock := next(filter(None, (form.fullmatch(text) for form in _CLOCKS)), None):
        seconds = _total(zip(clock.groups("0"), "dhms", strict=True))
    elif text and not _DURATION_PART.sub("", text):
        seconds = _total(_DURATION_PART.findall(text))
    else:
        raise InvalidInput(f"{name}={value!r} is not a duration. Write it like '90m', '4h', '1:30:00' or '1-12:00:00'.")
    if seconds > _LONGEST.total_seconds():
        raise InvalidInput(f"{name}={value!r} is longer than the limit of {_LONGEST.days} days.")
    return timedelta(seconds=math.ceil(seconds))


def _total(parts: Iterable[tuple[str, str]]) -> Fraction:
    return sum((Fraction(number) * _SECONDS[unit[0].lower()] for number, unit in parts), Fraction())


def parse_walltime(value: object, name: str) -> timedelta:
    """A duration that is not zero, and that names its unit."""
    if re.fullmatch(_NUMBER, str(value).strip()):
        raise InvalidInput(
            f"{name}={value!r} has no unit: Slurm would read minutes and HTCondor seconds. "
            f"Write '{value}m' or '{value}s'."
        )
    walltime = parse_duration(value, name)
    if not walltime:
        raise InvalidInput(
            f'{name}={value!r} is zero. For no limit on Slurm, write options={{"time": 0}}. '
            "Leave it unset for the site's default."
        )
    return walltime


def parse_count(value: object, name: str, *, least: int = 1) -> int:
    """A whole number, rounded up. Templates give strings, so those are read too."""
    text = str(value).strip()
    if not re.fullmatch(f"[+-]?{_NUMBER}", text) or math.ceil(Fraction(text)) < least:
        raise InvalidInput(f"{name}={value!r} is not a number of at least {least}.")
    return math.ceil(Fraction(text))


def format_size(size_in_bytes: float) -> str:
    power = min(4, max(0, int(size_in_bytes).bit_length() - 1) // 10)
    return f"{size_in_bytes / 1024**power:.1f}".removesuffix(".0") + "BKMGT"[power]


def format_duration(duration: timedelta) -> str:
    seconds = round(duration.total_seconds())
    if seconds < 120:
        return f"{seconds} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return " ".join(f"{count} {unit}" for count, unit in ((hours, "h"), (minutes, "min")) if count)
