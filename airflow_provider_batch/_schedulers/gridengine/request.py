"""A job's request in Grid Engine's words, and back."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field

from airflow_provider_batch.schedulers import InvalidInput, Request, Resources, Settings

# A job's name is all that both qstat and qacct list of it, so its key is there. A name cannot have a colon.
KEY_MARK = "+afb1+"
_OURS = (
    "b",
    "C",
    "clear",
    "cwd",
    "e",
    "h",
    "help",
    "i",
    "j",
    "now",
    "o",
    "S",
    "sync",
    "t",
    "tc",
    "terse",
    "verify",
    "wd",
)
_TWO_WORDS = ("pe", "binding", "ckpt")
_BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}

_Name = Annotated[str, Field(pattern=r"^[\w*][\w.*-]*$", description="must be one name")]


class GridEngineSettings(Settings):
    parallel_environment: _Name = "smp"
    memory_resource: _Name = "h_vmem"
    memory_per_job: bool = False
    gpu_resource: _Name = "gpu"
    accounting_delay: float = Field(default=30, ge=0, le=3600)


def key_in(name: str) -> str | None:
    _, mark, rest = name.rpartition(KEY_MARK)
    return (mark + rest)[1:].replace("+", ":") if mark else None


def qsub_flags(request: Request, settings: GridEngineSettings) -> list[str]:
    submission, options = request.submission, plain(request.options)
    if ours := [name for name in options if name in _OURS or not re.fullmatch(r"[A-Za-z_]+", name)]:
        raise InvalidInput(
            f"options cannot have {ours[0]!r} on Grid Engine. They are qsub's flags, but for those we set."
        )
    name = re.sub(r"^(?=\d)|[^A-Za-z0-9_.-]", "_", str(options.pop("N", submission.name)))[:200]
    flags = ["-N", f"{name}+{submission.key.replace(':', '+')}"]
    if submission.size is not None:
        flags += ["-t", f"1-{submission.size}", "-tc", str(submission.max_running or submission.size)]
    # The connection's own -l stands beside the task's, as qsub would have it.
    listed = resource_list(plain(settings.defaults.options).get("l", "")) | resource_list(options.pop("l", ""))
    environment = str(options.get("pe", "")).partition(" ")[0]
    # Without -w e, a job that no queue can ever take waits for ever.
    return flags + as_flags({"w": "e", **options} | as_options(request.resources, listed, environment, settings))


def plain(options: Mapping[str, Any]) -> dict[str, Any]:
    return {str(name).lstrip("-"): value for name, value in options.items() if value is not None and value is not False}


def as_flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        flags += [f"-{name}", *([] if value is True else text.split(maxsplit=1) if name in _TWO_WORDS else [text])]
    return flags


def as_options(
    resources: Resources, listed: Mapping[str, str], environment: str, settings: GridEngineSettings
) -> dict[str, Any]:
    """``listed`` is what else ``-l`` asks for, and ``environment`` a parallel environment that is chosen already."""
    slots, asked = resources.cpus or 1, dict(listed)
    if resources.walltime:
        asked["h_rt"] = str(math.ceil(resources.walltime.total_seconds()))
    if resources.memory:
        asked[settings.memory_resource] = f"{math.ceil(resources.memory / (1 if settings.memory_per_job else slots))}M"
    if resources.gpus or (resources.gpus == 0 and settings.gpu_resource in asked):
        asked[settings.gpu_resource] = str(resources.gpus)
    if odd := [
        host for host in (*(resources.sites or ()), *(resources.exclude_sites or ())) if re.search(r"[^\w.*?-]", host)
    ]:
        raise InvalidInput(f"{odd[0]!r} is not a host's name, nor a pattern such as gpu*.")
    hosts = [
        f"{sign}({'|'.join(names)})" for sign, names in (("", resources.sites), ("!", resources.exclude_sites)) if names
    ]
    asked |= {"hostname": "&".join(hosts)} if hosts else {}
    options = {
        "l": [f"{name}={value}" if value else name for name, value in asked.items()] or None,
        "pe": f"{environment or settings.parallel_environment} {slots}" if slots > 1 or environment else None,
        "q": resources.partition,
        "A": resources.account,
        "p": None if resources.priority is None else max(-1023, min(1024, resources.priority)),
    }
    return plain(options)


def resources_of(options: Mapping[str, Any], settings: GridEngineSettings, slots: int | None = None) -> Resources:
    """Raises ``ValueError`` for an amount that cannot be read. Of a range of slots, the most counts."""
    asked = resource_list(options.get("l", ""))
    slots = int(re.split(r"[\s,-]", str(options["pe"]).rstrip("-"))[-1]) if "pe" in options else slots
    memory, walltime = (
        None if (value := asked.get(name, "")).upper() in ("", "INFINITY") else value
        for name in (settings.memory_resource, "h_rt")
    )
    hours, minutes, seconds = (float(each or 0) for each in ("0", "0", *(walltime or "0").split(":"))[-3:])
    return Resources(
        cpus=slots,
        memory=math.ceil(size_of(memory) * (1 if settings.memory_per_job else slots or 1) / 2**20) if memory else None,
        gpus=int(float(asked[settings.gpu_resource])) if asked.get(settings.gpu_resource, "")[:1].isdigit() else None,
        walltime=timedelta(hours=hours, minutes=minutes, seconds=seconds) or None,
    )


def resource_list(value: Any) -> dict[str, str]:
    """From what follows ``-l``, or a list of such."""
    items = ",".join(map(str, value) if isinstance(value, list | tuple) else [str(value)]).split(",")
    return {name.strip(): amount.strip() for name, _, amount in (each.partition("=") for each in items) if name.strip()}


def size_of(text: str) -> float:
    """In bytes. A lower-case unit is a power of 1000."""
    if not (match := re.fullmatch(r"([\d.]+)([kmgtKMGT]?)B?", text)):
        raise ValueError(f"{text!r} is not a size")
    return float(match[1]) * _BYTES[match[2]]
