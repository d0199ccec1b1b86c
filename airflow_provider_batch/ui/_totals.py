"""What all attempts of a tree or an array have used, and when."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._tree.history import Run

_STEPS = 60

# A job's submission, start and end. One that has not come so far has the present for the rest.
Span = tuple[float, float, float]


def totals_of(runs: Sequence[Run], pilot_memory: int | None) -> dict[str, Any]:
    """Seconds and bytes. The scheduler measures a pilot as a whole, so its figures stand in for those of its items."""
    queue_times = [seconds for run in runs if (seconds := run.queue_time) is not None]
    own = [run for run in runs if run.node.id >= 0]
    peak, node = max(
        ((run.peak_memory or run.node.peak_memory or 0, run.node) for run in runs),
        key=lambda each: each[0],
        default=(0, None),
    )
    asked = (pilot_memory if node.id < 0 else node.request.resources.memory) if node and peak else None
    return {
        "attempts": len(own),
        "cpu_time": sum(run.cpu_time for run in runs) or None,
        "wall_time": sum(run.wall_time for run in own),
        "queue_time": sum(queue_times) if queue_times else None,
        "peak_memory": peak or None,
        "asked_memory": asked and asked * MIB,
        "is_peak_a_pilots": bool(peak and node and node.id < 0),
    }


def over_time(runs: Sequence[Run], live: Sequence[Span]) -> dict[str, Any] | None:
    """For each step of time: how many jobs were queued and running on average, and how many attempts ended."""
    spans = [
        (run.submitted, max(run.submitted, run.ended - run.wall_time), max(run.submitted, run.ended))
        for run in runs
        if run.submitted and run.ended
    ]
    ends = [(run.ended, run.has_failed) for run in runs if run.ended and run.node.id >= 0]
    spans += live
    if not (moments := [span[side] for span in spans for side in (0, 2)] + [at for at, _ in ends]):
        return None
    start = math.floor(min(moments))
    step = max(1, math.ceil((max(moments) - start + 1) / _STEPS))
    count = int((max(moments) - start) // step) + 1
    ended = {False: [0] * count, True: [0] * count}
    for at, has_failed in ends:
        ended[has_failed][int((at - start) // step)] += 1
    queued, running = (
        _means([((span[side] - start) / step, (span[side + 1] - start) / step) for span in spans], count)
        for side in (0, 1)
    )
    series = {"queued": queued, "running": running, "succeeded": ended[False], "failed": ended[True]}
    return {"start": start, "step": step, **series}


def _means(stretches: Sequence[tuple[float, float]], count: int) -> list[float]:
    """How much of each step the stretches cover together."""
    changes, parts = [0] * (count + 1), [0.0] * count
    for begin, end in stretches:
        first, last = int(begin), int(end)
        changes[first] += 1
        changes[last] -= 1
        parts[first] -= begin - first
        parts[last] += end - last
    return [round(whole + part, 2) for whole, part in zip(accumulate(changes), parts, strict=False)]
