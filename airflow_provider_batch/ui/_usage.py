"""What a job used against what it asked for, and what to ask for next time."""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import timedelta

from airflow_provider_batch._model.resources import Resources, format_amount
from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._model.units import MIB, format_duration, format_size

# Schedulers sample memory and CPU, so a shorter job's figures may be far too low.
_SHORTEST_MEASURED = timedelta(minutes=1)
_MEMORY_STEP = 128
_TIME_STEP = timedelta(minutes=5)


@dataclass(frozen=True)
class Gauge:
    """``name`` is the job's argument, and ``suggested`` a value for it."""

    name: str
    used: str | None
    asked: str | None
    share: float | None
    suggested: str | None


def gauges(status: JobStatus, asked: Resources) -> list[Gauge]:
    peak, wall_time, cpu_time = status.usage.peak_memory, status.usage.wall_time, status.usage.cpu_time
    cores = cpu_time / wall_time if cpu_time is not None and wall_time else None
    cpus = asked.cpus and asked.cpus * (asked.nodes or 1)
    suggested = suggest(status, asked).given()
    rows = {
        "memory": (format_size(peak) if peak else None, peak / MIB / asked.memory if peak and asked.memory else None),
        "cpus": (None if cores is None else f"{cores:.1f}", cores / cpus if cores is not None and cpus else None),
        "walltime": (
            None if wall_time is None else format_duration(wall_time),
            wall_time / asked.walltime if wall_time is not None and asked.walltime else None,
        ),
    }
    amounts = {**asked.given(), "cpus": cpus}
    return [
        Gauge(name, used, _amount(name, amounts.get(name)), share, _amount(name, suggested.get(name)))
        for name, (used, share) in rows.items()
    ]


def suggest(status: JobStatus, asked: Resources) -> Resources:
    """Twice what ran out. After a success, what was used and a margin, where that is far from the request."""
    if status.cause is Cause.OUT_OF_MEMORY:
        return Resources(memory=asked.memory and 2 * asked.memory)
    if status.cause is Cause.WALLTIME:
        return Resources(walltime=asked.walltime and 2 * asked.walltime)
    usage = status.usage
    if status.state is not State.SUCCEEDED or usage.wall_time is None:
        return Resources()
    memory = cpus = None
    if usage.wall_time >= _SHORTEST_MEASURED and (asked.nodes or 1) == 1:
        if usage.peak_memory and asked.memory:
            memory = math.ceil(1.25 * usage.peak_memory / MIB / _MEMORY_STEP) * _MEMORY_STEP
            memory = memory if 2 * memory <= asked.memory or usage.peak_memory / MIB > 0.9 * asked.memory else None
        if usage.cpu_time and asked.cpus:
            cpus = math.ceil(usage.cpu_time / usage.wall_time)
            cpus = cpus if 2 * cpus <= asked.cpus else None
    walltime = max(1, math.ceil(2 * usage.wall_time / _TIME_STEP)) * _TIME_STEP
    is_far = asked.walltime and (2 * walltime <= asked.walltime or usage.wall_time > 0.9 * asked.walltime)
    return Resources(cpus=cpus, memory=memory, walltime=walltime if is_far else None)


def _amount(name: str, value: object) -> str | None:
    return format_amount(name, value) if value else None
