"""The usage record as rows, for the command line and the page. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from airflow_provider_batch._admin.usage import Entry
from airflow_provider_batch._model.fitting import better_request
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Usage
from airflow_provider_batch._model.units import MIB, format_duration
from airflow_provider_batch._model.usage_record import Ending, Role

_HOUR = 3_600_000
_FAILURES = (Ending.FAILED, Ending.OUT_OF_MEMORY)


@dataclass(frozen=True)
class Fit:
    """A task's latest request, the most that any of its jobs used, and the amounts to ask for instead."""

    asked: Resources
    used: Usage
    better: Resources

    def arguments(self) -> dict[str, str]:
        """By name, as a DAG would have them. Nothing is rounded, so that it can be pasted."""
        cpus, memory, walltime = self.better.cpus, self.better.memory, self.better.walltime
        values = {
            "cpus": cpus,
            "memory": memory and (f'"{memory}M"' if memory % 1024 else f'"{memory // 1024}G"'),
            "walltime": walltime and f'"{format_duration(walltime)}"',
        }
        return {name: f"{name}={value}" for name, value in values.items() if value}


def grouped(entries: Iterable[Entry], by: str) -> dict[tuple[str, str, str], list[Entry]]:
    """By day, DAG and task, each empty unless it is grouped ``by``."""
    groups = defaultdict(list)
    for each in entries:
        dag_id, task_id = each.heading.dag_id, each.heading.task_id
        groups[(each.day, "", "") if by == "day" else ("", dag_id, task_id if by == "task" else "")].append(each)
    return groups


def rows(entries: Iterable[Entry], by: str) -> list[dict[str, Any]]:
    """Days come in order, and otherwise the most CPU hours come first."""
    found = [
        {
            **({"day": day} if by == "day" else {}),
            "dag_id": dag_id,
            "task_id": task_id,
            **totals(own),
            "suggested_request": ", ".join(fit(own).arguments().values()) if by == "task" else "",
        }
        for (day, dag_id, task_id), own in sorted(grouped(entries, by).items())
    ]
    return found if by == "day" else sorted(found, key=lambda row: -row["cpu_hours"])


def totals(entries: Sequence[Entry]) -> dict[str, Any]:
    """Sizes are bytes, and ``queue_seconds`` is a mean. None is what no scheduler has measured."""
    work = [each for each in entries if each.heading.role is not Role.PILOT]
    jobs = [each for each in entries if each.heading.role is not Role.ITEM]
    measured = sum(each.tally.measured_wall * each.heading.cpus for each in jobs)
    waiters, memory = sum(each.tally.waiters for each in jobs), _latest_request(work).memory
    return {
        "jobs": sum(each.tally.count for each in work),
        "failed": sum(each.tally.count for each in work if each.heading.ending in _FAILURES),
        "cpu_hours": round(sum(each.tally.wall * each.heading.cpus for each in jobs) / _HOUR, 6),
        "cpu_efficiency": round(sum(each.tally.cpu for each in jobs) / measured, 3) if measured else None,
        "gpu_hours": round(sum(each.tally.wall * (each.heading.requested.gpus or 0) for each in jobs) / _HOUR, 6),
        "peak_memory": max((each.tally.peak_memory for each in work), default=0) or None,
        "requested_memory": memory and memory * MIB,
        "queue_seconds": round(sum(each.tally.queue for each in jobs) / waiters / 1000, 1) if waiters else None,
    }


def fit(entries: Sequence[Entry]) -> Fit:
    """Of one task. Failed jobs count too, but only a success shows that the work was ever done in full."""
    work = [each for each in entries if each.heading.role is not Role.PILOT]
    asked, endings = _latest_request(work), {each.heading.ending for each in work}
    if Ending.SUCCEEDED not in endings:
        return Fit(asked, Usage(), Resources())
    longest = timedelta(milliseconds=max(each.tally.longest for each in work))
    busiest = max(each.tally.busiest for each in work)
    used = Usage(longest * busiest, max(map(_memory_needed, work)), longest)
    better = better_request(used, asked)
    is_chain = Ending.CONTINUED in endings  # its links are meant to use up their time
    return Fit(asked, used, replace(better, walltime=None) if is_chain else better)


def _latest_request(entries: Sequence[Entry]) -> Resources:
    ran = [each for each in entries if each.heading.requested != Resources()]
    return max(ran, key=lambda each: each.tally.last_end).heading.requested if ran else Resources()


def _memory_needed(entry: Entry) -> int:
    """A job that was killed for its memory needed all that it had, whatever the last sample showed."""
    had = entry.heading.requested.memory if entry.heading.ending is Ending.OUT_OF_MEMORY else None
    return max(entry.tally.peak_memory, (had or 0) * MIB)
