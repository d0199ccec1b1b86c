"""From four sources of options to one request, within the connection's limits. Pure."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from datetime import timedelta

from airflow_provider_batch._model.resources import Resources, format_amount
from airflow_provider_batch._schedulers.slurm.notation import format_time, parse_memory, parse_time
from airflow_provider_batch._schedulers.slurm.options import Options

_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
# Each group is one setting: a source that gives any of its options overrules all of them in weaker sources.
_SETTINGS = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("requeue", "no-requeue"),
    ("exclusive", "oversubscribe"),
    ("nodelist", "nodefile"),
    ("nice", "priority"),
    _GPU_COUNTS,
)
PRIORITY_NOTE = (
    "Slurm lets only operators raise a job's priority, so a priority above 0 counts as 0. "
    "Give the other jobs a negative priority instead."
)


def from_resources(resources: Resources) -> Options:
    values = {
        "cpus-per-task": resources.cpus,
        "mem": resources.memory and f"{resources.memory}M",
        "tmp": resources.disk and f"{resources.disk}M",
        "gpus": resources.gpus,
        "nodes": resources.nodes,
        "time": resources.walltime and format_time(resources.walltime),
        "partition": resources.partition,
        "account": resources.account,
        "nice": None if resources.priority is None else max(0, -resources.priority),
        "nodelist": None if resources.sites is None else ",".join(resources.sites),
        "exclude": None if resources.exclude_sites is None else ",".join(resources.exclude_sites),
    }
    return {name: str(value) for name, value in values.items() if value is not None}


def overrule(weaker: Options, stronger: Options, switched_off: Collection[str] = ()) -> Options:
    beaten = {name for setting in _SETTINGS if stronger.keys() & setting for name in setting}
    if any(map(_is_gpu, _gres(stronger))):
        beaten.update(_GPU_COUNTS)
    kept = {name: value for name, value in weaker.items() if name not in beaten and name not in switched_off}
    if "gpus" in beaten and kept.pop("gres", None) and (rest := [each for each in _gres(weaker) if not _is_gpu(each)]):
        kept["gres"] = ",".join(rest)
    return kept | stronger


def clamp(options: Options, limits: Resources) -> tuple[Options, list[str]]:
    """The options within the limits, and a warning for each that was cut."""
    cut = dict(options)
    warnings = []

    def warn(amount: str, asked: str) -> None:
        allowed = format_amount(amount, getattr(limits, amount))
        warnings.append(f"{amount} of {asked} is above the connection's limit; asking for {allowed} instead")

    counts = [
        ("cpus", "cpus-per-task"),
        ("nodes", "nodes"),
        ("gpus", "gres"),
        *(("gpus", name) for name in _GPU_COUNTS),
    ]
    for amount, name in counts:
        limit, text = getattr(limits, amount), cut.get(name)
        if limit is not None and text:
            cut[name], largest = _cut_counts(name, text, limit)
            if largest > limit:
                warn(amount, str(largest))
    if limits.walltime and (text := cut.get("time")) and (parse_time(text) or timedelta.max) > limits.walltime:
        asked = parse_time(text)
        if asked != parse_time(format_time(limits.walltime)):
            warn("walltime", format_amount("walltime", asked) if asked else "unlimited")
        cut["time"] = format_time(limits.walltime)
    sizes = [("disk", "tmp", 1), ("memory", "mem", 1)]
    sizes += [("memory", "mem-per-cpu", _cpus_per_node(cut)), ("memory", "mem-per-gpu", _gpus(cut))]
    for amount, name, units in sizes:
        limit, text = getattr(limits, amount), cut.get(name)
        if limit and text:
            size = parse_memory(text) * units
            if size > limit or (size == 0 and amount == "memory"):
                warn(amount, format_amount(amount, size) if size else "a whole node")
                cut[name] = f"{max(1, limit // units)}M"
    return cut, warnings


def with_memory_per_cpu(options: Options) -> Options:
    if not (size := parse_memory(options.get("mem") or "0")):
        return options
    return overrule(options, {"mem-per-cpu": f"{math.ceil(size / _cpus_per_node(options))}M"})


def _cpus_per_node(options: Options) -> int:
    spread = math.ceil(_count(options, "ntasks") / _count(options, "nodes"))
    return _count(options, "cpus-per-task") * _count(options, "ntasks-per-node", spread)


def _count(options: Options, name: str, default: int = 1) -> int:
    match = re.match(r"\d+", options.get(name) or "")
    return (int(match[0]) if match else 0) or default


def _gres(options: Options) -> list[str]:
    return (options.get("gres") or "").split(",")


def _is_gpu(gres: str) -> bool:
    return gres.removeprefix("gres/").partition(":")[0] == "gpu"


def _gpus(options: Options) -> int:
    return max(1, *(_cut_counts(name, options.get(name) or "", 0)[1] for name in ("gres", *_GPU_COUNTS)))


def _cut_counts(name: str, text: str, limit: int) -> tuple[str, int]:
    """Cut each count in ``4``, ``2-8``, ``a100:4`` or ``gpu:4,nic:1``; also give the largest as it was."""
    count = re.compile(r"\d+" if name == "nodes" else r"(?:^|(?<=:))\d+$")
    parts, largest = text.split(","), 0
    for position, part in enumerate(parts):
        if name != "gres" or _is_gpu(part):
            largest = max([largest, *map(int, count.findall(part))])
            parts[position] = count.sub(lambda match: str(min(int(match[0]), limit)), part)
    return ",".join(parts), largest
