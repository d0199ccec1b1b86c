"""What is known of one job, in words that all schedulers share."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from typing import Any

from airflow_provider_batch._model.resources import Resources


class Word(str, Enum):
    """An enum that compares and prints as its value."""

    def __str__(self) -> str:
        return str(self.value)


class State(Word):
    """Where a job stands. Each member equals its name in lower case: ``State.HELD == "held"``."""

    QUEUED = "queued"
    RUNNING = "running"
    HELD = "held"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    LOST = "lost"

    @property
    def is_final(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING, State.HELD)


class Cause(Word):
    """Why a job failed or was cancelled. Each member equals its name in lower case."""

    # Of a failure:
    EXIT = "exit"
    SIGNAL = "signal"
    OUT_OF_MEMORY = "out_of_memory"
    WALLTIME = "walltime"
    NODE_FAILURE = "node_failure"
    PREEMPTED = "preempted"
    LAUNCH = "launch"
    UNKNOWN = "unknown"
    # Of a cancellation:
    HELD_TIMEOUT = "held_timeout"
    QUEUE_TIMEOUT = "queue_timeout"
    HELD = "held"
    REMOVED = "removed"


class Hold(Word):
    """Why a job is held, by what would heal it."""

    SUBMITTED = "submitted"  # still as it was submitted; only for schedulers that can tell this from PERSON
    PERSON = "person"
    TRANSIENT = "transient"
    CREDENTIAL = "credential"
    MEMORY = "memory"
    DISK = "disk"
    WALLTIME = "walltime"
    PERMANENT = "permanent"
    OTHER = "other"  # may heal by an edit, or by an admin


@dataclass(frozen=True)
class Usage:
    """What a job used; once it has ended, over all its starts. ``peak_memory`` is bytes; None means not measured."""

    cpu_time: timedelta | None = None
    peak_memory: int | None = None
    wall_time: timedelta | None = None
    queue_time: timedelta | None = None
    node: str | None = None

    def over(self, weaker: Usage) -> Usage:
        return Usage(**{name: getattr(weaker, name) if value is None else value for name, value in vars(self).items()})

    def plus(self, later: Usage) -> Usage:
        """Of both runs together: times add up, the peak is the higher, and the node is that of the later."""
        times = {name: (getattr(self, name), getattr(later, name)) for name in ("cpu_time", "wall_time", "queue_time")}
        sums = {name: ours + theirs for name, (ours, theirs) in times.items() if None not in (ours, theirs)}
        peak = max(self.peak_memory or 0, later.peak_memory or 0) or None
        return Usage(peak_memory=peak, **sums).over(later).over(self)


NO_USAGE = Usage()


@dataclass(frozen=True)
class JobStatus:
    """
    One job, or one element of an array or cluster. Times are epoch seconds on the scheduler's clock.

    :param cause: why a job failed or was cancelled; otherwise None
    :param exit_code: only after a normal exit
    :param reason: the scheduler's words on why the job waits, is held or ended
    :param hold: set when the job is held, or was ended for being held
    :param starts: how often the job has begun to run
    :param since: when it entered this state, if the scheduler knows
    :param requested: what the scheduler understood the job to ask for
    :param stdout: its path on the submit host, if the scheduler knows
    :param dag_node: the name of the DAGMan node that the job belongs to
    :param allocated_cpus: all that it was given, where ``requested`` does not tell
    :param result: what the job wrote to ``$BATCH_RESULT``; filled in by ``BatchHook.wait``
    :param explanation: for a waiting job whose ``reason`` is a code, the same in plain words
    """

    job_id: str
    state: State
    cause: Cause | None = None
    exit_code: int | None = None
    signal: int | None = None
    reason: str = ""
    native_state: str = ""
    hold: Hold | None = None
    starts: int = 0
    submitted_at: float | None = None
    since: float | None = None
    usage: Usage = NO_USAGE
    requested: Resources = Resources()  # noqa: RUF009 (frozen)
    stdout: str | None = None
    stderr: str | None = None
    directory: str | None = None
    result: Any = None
    dag_node: str | None = None
    allocated_cpus: int | None = None
    explanation: str = ""

    @property
    def total_cpus(self) -> int:
        """Of all its ranks, as far as is known."""
        return self.allocated_cpus or (self.requested.cpus or 1) * self.requested.tasks

    @property
    def why(self) -> str:
        """``reason`` and ``explanation`` together, for people."""
        return f"{self.explanation} ({self.reason})" if self.explanation else self.reason


@dataclass(frozen=True)
class ActionResult:
    """Whether a cancel, hold, release or edit took effect on one job. ``detail`` says why not, or what was done."""

    job_id: str
    ok: bool
    detail: str = ""


@dataclass(frozen=True)
class ResubmitResult(ActionResult):
    """``handle`` is that of the job to follow from now on; None for a malformed id."""

    handle: dict[str, Any] | None = None
