"""What a job used against what it asked for, and what to ask for next time."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_provider_batch._model.fitting import better_request, memory_for
from airflow_provider_batch._model.resources import Resources, format_amount
from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._model.units import MIB, format_duration, format_size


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
    # For each task, as it is asked for, suggested and resubmitted.
    cores, cpus = cpu_time / wall_time / asked.tasks if cpu_time is not None and wall_time else None, asked.cpus
    suggested = suggest(status, asked).given()
    rows = {
        "memory": (format_size(peak) if peak else None, peak / MIB / asked.memory if peak and asked.memory else None),
        "cpus": (None if cores is None else f"{cores:.1f}", cores / cpus if cores is not None and cpus else None),
        "walltime": (
            None if wall_time is None else format_duration(wall_time),
            wall_time / asked.walltime if wall_time is not None and asked.walltime else None,
        ),
    }
    if status.cause is Cause.OUT_OF_MEMORY and (rows["memory"][1] or 0) < 1:  # the last sample came before the peak
        rows["memory"] = ("all", 1)
    amounts = asked.given()
    return [
        Gauge(name, used, _amount(name, amounts.get(name)), share, _amount(name, suggested.get(name)))
        for name, (used, share) in rows.items()
    ]


def suggest(status: JobStatus, asked: Resources) -> Resources:
    """Twice what ran out. After a success, what was used and a margin, where that is far from the request."""
    if status.cause is Cause.OUT_OF_MEMORY:  # where limits are enforced by sampling, the peak can be far past them
        return Resources(memory=asked.memory and max(2 * asked.memory, memory_for(status.usage.peak_memory or 0)))
    if status.cause is Cause.WALLTIME:
        return Resources(walltime=asked.walltime and 2 * asked.walltime)
    return better_request(status.usage, asked) if status.state is State.SUCCEEDED else Resources()


def _amount(name: str, value: object) -> str | None:
    return format_amount(name, value) if value else None
