"""How Slurm writes times, sizes, array indexes, host lists and file names. Pure."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Iterable
from datetime import timedelta
from functools import lru_cache

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.submission import MAX_JOBS_PER_SUBMISSION
from airflow_provider_batch._model.units import MIB

NO_VALUE = 0xFFFFFFFE  # Slurm's mark for a number that is not set
_GPUS = re.compile(r"(?:^|,)(?:gres[/:])?gpu(?::([^:=,]+))??(?:[:=](\d+))?(?=,|$)")


def parse_time(text: str) -> timedelta | None:
    """A time limit in any of the six forms, rounded up to minutes as Slurm does. None is no limit."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return None
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)
    if not match:
        raise InvalidInput(f"{text!r} is not a Slurm time. Write M, M:S, H:M:S, D-H, D-H:M or D-H:M:S.")
    fields = [int(field) for field in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(field * unit for field, unit in zip(fields, units, strict=False))
    if seconds >= 2**31:
        raise InvalidInput(f"The time {text!r} is longer than Slurm can count.")
    return timedelta(minutes=math.ceil(seconds / 60)) or None


def format_time(duration: timedelta) -> str:
    minutes, seconds = divmod(duration.seconds, 60)
    return f"{duration.days}-{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def parse_memory(text: str) -> int:
    """MiB, rounded up. 0 asks for all of a node's memory."""
    match = re.fullmatch(r"(\d+)(?:([KMGT])B?)?", text, re.IGNORECASE)
    if not match:
        raise InvalidInput(f"{text!r} is not a Slurm size. Write a whole number and K, M, G or T, such as 1500M.")
    kibibytes: int = int(match[1]) * 1024 ** "KMGT".index((match[2] or "M").upper())
    return -(-kibibytes // 1024)


def parse_bytes(text: str, *, unit: str) -> int | None:
    """A size as Slurm prints it, such as ``1.50G``. ``unit`` is that of a bare number."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)", text)
    return round(float(match[1]) * 1024 ** ["", *"KMGTP"].index(match[2] or unit)) if match else None


@lru_cache(maxsize=1024)
def parse_tres(text: str, per_job: str = "", per_node: str = "") -> Resources:
    """
    From ``cpu=8,mem=32G,node=2,gres/gpu=1``. That is the memory of all nodes, and ours is of one.

    It has only the GPUs and the types that accounting tracks. The other two have all, like ``gres/gpu:a100:2``.
    """
    amounts = dict(each.partition("=")[::2] for each in text.split(","))
    cpus, nodes, gpus = (parse_bytes(amounts.get(name, ""), unit="") for name in ("cpu", "node", "gres/gpu"))
    memory = parse_bytes(amounts.get("mem", ""), unit="M")
    memory = math.ceil(memory / MIB / (nodes or 1)) if memory else None
    types = [name.removeprefix("gres/gpu:") for name in amounts if name.startswith("gres/gpu:")]
    gpu_type = types[0] if gpus and len(types) == 1 else None
    for asked, times in ((per_job, 1), (per_node, nodes or 1)):
        if len(found := _GPUS.findall(asked)) == 1:
            gpus, gpu_type = gpus or int(found[0][1] or 1) * times, gpu_type or found[0][0] or None
    return Resources(cpus=cpus, memory=memory, gpus=gpus, nodes=nodes, gpu_type=gpu_type)


def parse_array(text: str) -> tuple[tuple[int, ...], int | None]:
    """The indexes of ``0-15:4,20%2``, in order, and how many may run at once."""
    ranges, percent, throttle = text.partition("%")
    malformed = InvalidInput(f"--array={text} is not a list of indexes. Write it like 0-9, 1,3,7 or 0-99:4%10.")
    if percent and not throttle.isdecimal():
        raise malformed
    indexes: set[int] = set()
    for part in ranges.removeprefix("[").removesuffix("]").split(","):
        match = re.fullmatch(r"(\d{1,10})(?:-(\d{1,10})(?::0*([1-9]\d*))?)?", part.strip())
        if not match or not (run := range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))):
            raise malformed
        indexes.update(run[: MAX_JOBS_PER_SUBMISSION + 1])
        if len(indexes) > MAX_JOBS_PER_SUBMISSION:
            raise InvalidInput(f"--array={text} has more than the limit of {MAX_JOBS_PER_SUBMISSION} elements.")
    return tuple(sorted(indexes)), int(throttle or 0) or None


def format_indexes(indexes: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for index in sorted(indexes):
        if runs and runs[-1][1] + 1 == index:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def base_id(job_id: str) -> str:
    """227 for ``227``, ``227_3``, ``227_[0-5]``, ``227+1`` and ``227.batch``."""
    return job_id.partition("_")[0].partition("+")[0].partition(".")[0]


def unfold(job_id: str) -> list[str]:
    """Slurm shows the waiting elements of an array as one job, ``227_[0-2,5%2]``."""
    base, separator, indexes = job_id.partition("_")
    if not separator or indexes.isdecimal():
        return [job_id]
    ranges = re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", indexes.partition("%")[0])
    runs = [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in ranges]
    return [f"{base}_{index}" for run in runs for index in run]


def escape_path(path: str) -> str:
    """The file name pattern for exactly this path. There is none for a path with a backslash."""
    return path.replace("%", "%%")


def expand_path(
    pattern: str, *, cwd: str, job_id: str, raw_id: str, name: str, user: str, node: str | None
) -> str | None:
    """
    The file that an ``--output`` pattern names, or None while that depends on a node not yet chosen.

    :param job_id: ``227`` or ``227_3``
    :param raw_id: the number that the job or array element has to itself
    """
    path = posixpath.join(cwd, pattern)
    if "\\" in path:
        return path.replace("\\", "")
    if "%" not in path:
        return path
    base, _, index = job_id.partition("_")
    position = int(index or NO_VALUE)  # which is what %a becomes outside an array
    numbers = {
        "A": base if index else raw_id,
        "a": position,
        "b": position % 10,
        "j": raw_id,
        "J": raw_id,
        "n": 0,
        "t": 0,
    }
    words = {"%": "%", "N": (node or "\0").partition(".")[0], "s": "batch", "u": user, "x": name}

    def fill(match: re.Match[str]) -> str:
        if match[2] in numbers:
            return str(numbers[match[2]]).zfill(min(int(match[1] or 0), 10))
        return words.get(match[2], match[0])

    path = re.sub(r"%(\d*)(.)", fill, path)
    return None if "\0" in path else path


def split_hosts(text: str) -> tuple[str, ...]:
    """``a,b[1,3]`` as ``a`` and ``b[1,3]``."""
    return tuple(re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text))


def expand_hosts(text: str) -> list[str]:
    """``a,b[01-02]`` as ``a``, ``b01`` and ``b02``."""
    names = []
    for item in split_hosts(text):
        if match := re.fullmatch(r"(.*?)\[([\d,-]+)\](.*)", item):
            for first, last in re.findall(r"(\d+)(?:-(\d+))?", match[2]):
                for number in range(int(first), int(last or first) + 1):
                    names += expand_hosts(f"{match[1]}{number:0{len(first)}}{match[3]}")
        else:
            names.append(item)
    return names
