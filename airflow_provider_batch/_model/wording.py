"""Statuses as sentences for the task log."""

from __future__ import annotations

import signal
from collections import Counter
from collections.abc import Iterable

from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._model.units import MIB, format_duration, format_size

_SIGNAL_NAMES = {int(each): each.name for each in signal.Signals}
_WHAT_HAPPENED = {
    Cause.OUT_OF_MEMORY: "ran out of memory",
    Cause.WALLTIME: "ran out of time",
    Cause.NODE_FAILURE: "failed with its node",
    Cause.PREEMPTED: "was preempted",
    Cause.LAUNCH: "could not be launched",
    Cause.REMOVED: "was cancelled from outside",
}


def describe(title: str, status: JobStatus) -> str:
    """One line, such as ``Slurm job 227 ran out of memory on c12 after 5 min (3.9G of 4G)``."""
    usage = status.usage
    of_node = f" (node {status.dag_node})" if status.dag_node else ""
    text = f"{title} job {status.job_id}{of_node} {_predicate(status)}"
    if usage.node and status.state not in (State.QUEUED, State.HELD):
        text += f" on {usage.node}"
    if status.state.is_final:
        if usage.wall_time is not None and (usage.node or usage.wall_time):
            text += f" after {format_duration(usage.wall_time)}"
        if against_request := _against_request(status):
            text += f" ({against_request})"
    return f"{text}: {status.why}" if status.why else text


def describe_failure(title: str, status: JobStatus, stderr_tail: str) -> str:
    """Job, state, cause, node, usage against request, the end of stderr, and where the files are."""
    parts = [describe(title, status).rstrip(".") + "."]
    if status.directory and not (stderr_tail and str(status.stderr).startswith(f"{status.directory}/")):
        parts.append(f"Its files are in {status.directory}.")
    if stderr_tail:
        separator = "\n" if "\n" in stderr_tail else " "
        parts.append(f"stderr ({status.stderr}):{separator}{stderr_tail}")
    elif status.stderr:
        parts.append(f"Nothing is in stderr ({status.stderr}).")
    return " ".join(parts)


def describe_usage(status: JobStatus) -> str:
    usage = status.usage
    times = {"queued": usage.queue_time, "wall time": usage.wall_time, "CPU time": usage.cpu_time}
    parts = [f"{name} {format_duration(value)}" for name, value in times.items() if value is not None]
    return ", ".join(parts + ([f"peak memory {format_size(usage.peak_memory)}"] if usage.peak_memory else []))


def count_states(statuses: Iterable[JobStatus]) -> str:
    counts = Counter(status.state for status in statuses)
    return ", ".join(f"{counts[state]} {state}" for state in State if counts[state])


def _predicate(status: JobStatus) -> str:
    if status.state is State.QUEUED:
        return f"is queued again after start {status.starts}" if status.starts else "is queued and has not yet started"
    if status.state is State.RUNNING:
        return f"is running (start {status.starts})" if status.starts > 1 else "is running"
    if status.state in (State.HELD, State.LOST):
        return f"is {status.state}"
    if status.state is State.SUCCEEDED:
        return "succeeded"
    if status.cause is Cause.EXIT:
        return f"failed with exit code {status.exit_code}"
    if status.cause is Cause.SIGNAL:
        name = _SIGNAL_NAMES.get(status.signal, f"signal {status.signal}") if status.signal else "a signal"
        return f"was killed by {name}"
    if status.cause in _WHAT_HAPPENED:
        return _WHAT_HAPPENED[status.cause]
    if status.state is State.CANCELLED:
        exited = f" after exiting with code {status.exit_code}" if status.exit_code else ""
        return ("was held for good and cancelled" if status.cause is Cause.HELD else "was cancelled") + exited
    return f"failed (scheduler state {status.native_state})" if status.native_state else "failed"


def _against_request(status: JobStatus) -> str:
    usage, requested = status.usage, status.requested
    parts = []
    if usage.peak_memory:
        of = f" of {format_size(requested.memory * MIB)}" if requested.memory else " of memory"
        parts.append(format_size(usage.peak_memory) + of)
    elif requested.memory and status.state is not State.SUCCEEDED:
        parts.append(f"{format_size(requested.memory * MIB)} requested")
    if requested.walltime and status.cause is Cause.WALLTIME:
        parts.append(f"time limit {format_duration(requested.walltime)}")
    return ", ".join(parts)
