"""The request that would have fitted what a job used. Pure."""

from __future__ import annotations

import math
from datetime import timedelta

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Usage
from airflow_provider_batch._model.units import MIB

# Schedulers sample memory and CPU, so a shorter job's figures may be far too low.
SHORTEST_MEASURED = timedelta(minutes=1)
_MEMORY_STEP = 128
_TIME_STEP = timedelta(minutes=5)


def memory_for(peak: int) -> int:
    """The MiB to ask for, for a peak in bytes."""
    return math.ceil(1.25 * peak / MIB / _MEMORY_STEP) * _MEMORY_STEP


def better_request(usage: Usage, asked: Resources) -> Resources:
    """With room to spare. It has only the amounts of which half would do, or that were nearly used up."""
    if usage.wall_time is None:
        return Resources()
    cpus = memory = None
    if usage.wall_time >= SHORTEST_MEASURED and (asked.nodes or 1) == 1:
        if usage.peak_memory and asked.memory and asked.tasks == 1:  # Slurm's peak is that of one task
            memory = memory_for(usage.peak_memory)
            memory = memory if 2 * memory <= asked.memory or usage.peak_memory / MIB > 0.9 * asked.memory else None
        if usage.cpu_time and asked.cpus:
            cpus = math.ceil(usage.cpu_time / usage.wall_time / asked.tasks)
            cpus = cpus if 2 * cpus <= asked.cpus else None
    walltime = max(1, math.ceil(2 * usage.wall_time / _TIME_STEP)) * _TIME_STEP
    is_far = asked.walltime and (2 * walltime <= asked.walltime or usage.wall_time > 0.9 * asked.walltime)
    return Resources(cpus=cpus, memory=memory, walltime=walltime if is_far else None)
