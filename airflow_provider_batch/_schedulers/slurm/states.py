"""What Slurm says of one job, whichever client asked, and the same in our words. Pure."""

from __future__ import annotations

import math
import os
import re
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import lru_cache

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import NO_USAGE, Cause, Hold, JobStatus, State, Usage
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._schedulers.slurm.notation import expand_path

_WAITING = {"PENDING", "CONFIGURING", "POWER_UP_NODE", "REQUEUED", "REQUEUE_FED", "EXPEDITING"}
REVOKED = "REVOKED"  # what the other clusters of a federation say of a job once one has started it
_RUNNING = {"RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "STAGE_OUT", "UPDATE_DB", REVOKED}
_HELD = {"REQUEUE_HOLD": Hold.PERSON, "SPECIAL_EXIT": Hold.PERSON, "RESV_DEL_HOLD": Hold.OTHER}
_ENDED = {
    "COMPLETED": (State.SUCCEEDED, None),
    "CANCELLED": (State.CANCELLED, Cause.REMOVED),
    "FAILED": (State.FAILED, Cause.EXIT),
    "TIMEOUT": (State.FAILED, Cause.WALLTIME),
    "OUT_OF_MEMORY": (State.FAILED, Cause.OUT_OF_MEMORY),
    "OUT_OF_ME": (State.FAILED, Cause.OUT_OF_MEMORY),  # cut off by a site's wrapper
    "NODE_FAIL": (State.FAILED, Cause.NODE_FAILURE),
    "BOOT_FAIL": (State.FAILED, Cause.NODE_FAILURE),
    "PREEMPTED": (State.FAILED, Cause.PREEMPTED),
    "LAUNCH_FAILED": (State.FAILED, Cause.LAUNCH),
    "DEADLINE": (State.FAILED, Cause.UNKNOWN),  # more walltime would make it worse
}
# Reasons that waiting does not mend, in lower case and without separators, which differ between clients.
_HOLDS = {
    r"launchfailedrequeuedheld|userenvretrievalfailedrequeuedheld": Hold.TRANSIENT,
    r"jobheld(user|admin)|jobrequeuedinheldstate": Hold.PERSON,
    # No node could ever run a job with BadConstraints. sbatch would have refused it, had it not been held.
    r"dependencyneversatisfied|badconstraints": Hold.PERMANENT,
    r"jobholdmaxrequeue|reservationdeleted|maxmemperlimit|partition(timelimit|nodelimit|config)"
    r"|invalid(account|qos)|(account|qos)notallowed"
    r"|(qos|assoc)max\w*per(job|node)(limit)?|qosmin\w+|.*held": Hold.OTHER,
}
# Of a job that names several partitions, these tell only of the last that Slurm tried.
_OF_ONE_PARTITION = re.compile(r"BadConstraints|MaxMemPerLimit|Partition|\w+NotAllowed|(QOS|Assoc)M(ax|in)")
_OF_SIZE = ("BadConstraints", "PartitionConfig", "PartitionNodeLimit")
_ONE_NODE = re.compile(r"[\w.-]+")
_LAUNCH_SIGNAL = 53  # not a signal: the low bits of slurmd's error number
_LAUNCH_NOTE = "Slurm could not start the job; most often its output file cannot be written"
_MEMORY_KILL = re.compile(
    r"error: .*(?:exceeded (?:virtual )?memory limit|Exceeded (?:job|step) memory limit|Detected \d+ oom[-_]kill event)"
)


@dataclass(frozen=True)
class Step:
    """The batch script, or one srun, as accounting has it. ``peak_memory`` is bytes, on one node."""

    state: str
    peak_memory: int | None = None

    @classmethod
    def of_tasks(cls, state: str, largest: int | None, total: int | None, nodes: int | None) -> Step:
        """Slurm measures the memory of tasks, but gives it out by node."""
        return cls(state, max(largest or 0, (total or 0) // (nodes or 1)) or None)


@dataclass(frozen=True, slots=True)
class Record:
    """
    One row of the queue or of accounting. Times are epoch seconds; what a source does not know stays empty.

    :param job_id: ``227``, ``227_3``, or ``227_[4-9]`` for elements that have not been told apart yet
    :param raw_id: the number that an array element has to itself
    :param state: such as ``PENDING`` or ``CANCELLED by 1000``
    :param derived_exit: the worst ``code:signal`` among the job's steps, unless that is 0:0
    :param batch_host: the node that runs the script
    :param failed_node: the one of its nodes that went down
    :param stdout: a file name pattern, unexpanded
    :param is_exit_code_cut: the true one may be 128 more
    :param cpus: of all its tasks
    :param command: the path of the script that was submitted
    :param earlier: what its earlier starts used
    """

    job_id: str
    state: str
    raw_id: str = ""
    cluster: str = ""
    reason: str = ""
    exit_code: int | None = None
    signal: int | None = None
    derived_exit: str = ""
    restarts: int = 0
    submitted: float | None = None
    started: float | None = None
    ended: float | None = None
    elapsed: float | None = None
    cpu_time: float | None = None
    nodes: str = ""
    batch_host: str = ""
    requested: Resources = Resources()  # noqa: RUF009 (frozen)
    name: str = ""
    user: str = ""
    comment: str = ""
    submit_line: str = ""
    cwd: str = ""
    stdout: str = ""
    stderr: str = ""
    steps: list[Step] = field(default_factory=list)
    is_exit_code_cut: bool = False
    priority: int | None = None
    cpus: int | None = None
    command: str = ""
    earlier: Usage = NO_USAGE
    failed_node: str = ""

    @property
    def state_name(self) -> str:
        return self.state.partition(" ")[0].rstrip("+")

    @property
    def may_lack_top_bit(self) -> bool:
        """sacct's table and pyslurm show exit code 137 as 9."""
        return self.state == "FAILED" and bool(self.nodes) and not self.signal and (self.exit_code or 0) < 128

    def with_exit_code(self, whole: int | None) -> Record:
        """``whole`` counts only if it fits what is shown: before 23.11, ``sacct --json`` gives 0 for every exit."""
        if not self.may_lack_top_bit:
            return self
        if whole and whole % 128 == (self.exit_code or 0):
            return replace(self, exit_code=whole, is_exit_code_cut=False)
        return replace(self, is_exit_code_cut=True)

    @property
    def usage(self) -> Usage:
        """As accounting has it, over this start and the earlier ones."""
        if not self.nodes or self.started is None:
            return self.earlier
        peak = max((step.peak_memory or 0 for step in self.steps), default=0) or None
        cpu_time = _duration(self.cpu_time) if self.steps else None
        queue_time = _duration(self.started - self.submitted if self.submitted else None)
        return self.earlier.plus(Usage(cpu_time, peak, _duration(self.elapsed), queue_time, self.nodes))

    @property
    def may_be_too_large(self) -> bool:
        return self.state_name == "PENDING" and self.reason in _OF_SIZE

    @property
    def in_all(self) -> Resources:
        """Its tasks, wherever they go."""
        each = self.requested.cpus or 1
        return Resources(cpus=each, ntasks=(self.cpus or each) // each, partition=self.requested.partition)

    @property
    def per_node(self) -> Resources:
        """The request, with the CPUs that one node must have."""
        asked = self.requested
        if not self.cpus or self.cpus == asked.cpus:
            return asked
        # Another of its partitions may spread the tasks over more nodes.
        if "," in (asked.partition or ""):
            return replace(asked, memory=None)
        return replace(asked, cpus=max(asked.cpus or 1, math.ceil(self.cpus / (asked.nodes or 1))))


def is_final(record: Record) -> bool:
    name = record.state_name
    if name in _WAITING or name in _RUNNING or name in _HELD:
        return False
    return name in _ENDED or record.ended is not None


def status_of(record: Record, job_id: str, now: float | None = None) -> JobStatus:
    """``job_id`` is the record's own, or one of the elements that it stands for."""
    name = record.state_name
    reason = "" if record.reason == "None" else record.reason
    reason = "another cluster of the federation has taken it" if name == REVOKED else reason
    final = is_final(record) and not (name not in _ENDED and now is not None and (record.ended or 0) > now)
    # A waiting job's start is a forecast, and one cancelled while waiting gets a start but no node.
    has_run = bool(record.nodes) and record.started is not None and name not in _WAITING and name not in _HELD
    usage = NO_USAGE
    if has_run:
        until = record.ended if final else now
        elapsed = until - record.started if record.elapsed is None and until and record.started else record.elapsed
        usage = Usage(
            wall_time=_duration(elapsed),
            queue_time=_duration(record.started - record.submitted if record.started and record.submitted else None),
            node=record.nodes,
        )
    stdout = _path(record, job_id, record.stdout)
    has_others = "," in (record.requested.partition or "") and record.priority != 0 and _OF_ONE_PARTITION.match(reason)
    hold = _HELD.get(name) or (_hold_for(reason) if name == "PENDING" and not has_others else None)
    waiting_since = record.submitted if name in _WAITING and not hold else None
    status = JobStatus(
        job_id,
        State.RUNNING if name in _RUNNING or has_run else State.QUEUED,
        reason=reason,
        native_state=name,
        starts=record.restarts + has_run,
        submitted_at=record.submitted,
        since=record.started if has_run else waiting_since,
        usage=usage,
        requested=record.requested,
        allocated_cpus=(record.cpus or record.requested.cpus) if has_run else None,  # accounting's is a total
        stdout=stdout,
        stderr=_path(record, job_id, record.stderr) if record.stderr else stdout,
    )
    if final:
        return with_accounting(_ended(status, record), record)
    if hold:
        return replace(status, state=State.HELD, hold=_hold_for(reason) or hold)
    if name not in _RUNNING and name not in _WAITING:
        # Reported as held, so that the wait for a state that we cannot read has an end.
        return replace(status, state=State.HELD, hold=Hold.OTHER, reason=f"unknown Slurm state {name}", since=None)
    return status


def with_accounting(status: JobStatus, record: Record) -> JobStatus:
    """Add to a final status what only accounting knows. The state stays: the job's own row decides it."""
    peak = max((step.peak_memory or 0 for step in record.steps), default=0) or None
    notes = [status.reason] if status.reason else []
    if by := re.fullmatch(r"CANCELLED by (\S+)", record.state):
        notes.append(f"cancelled by {'uid ' * by[1].isdecimal()}{by[1]}")
    if record.derived_exit and status.cause in (None, Cause.EXIT) and record.derived_exit not in status.reason:
        notes.append(f"a step ended with code:signal {record.derived_exit}")
    step_ran_out = any(step.state.startswith("OUT_OF_ME") for step in record.steps)
    if step_ran_out and status.state is State.SUCCEEDED:
        notes.append("a step ran out of memory")
    # For its first seconds, the accounting of 22.05 names only one of a job's nodes.
    node = (record.state_name == "NODE_FAIL" and record.failed_node) or status.usage.node  # a retry avoids that
    status = replace(status, reason="; ".join(notes), usage=Usage(node=node).over(record.usage).over(status.usage))
    # Without cgroups, Slurm kills a job that it measured above its request, and calls that a plain failure.
    was_killed = status.signal == 9 or status.exit_code in (137, 125)  # 125: the wrapper outlived its helper
    was_over = peak and status.requested.memory and peak > status.requested.memory * MIB
    if status.cause in (Cause.EXIT, Cause.SIGNAL) and (step_ran_out or (was_killed and was_over)):
        return replace(status, cause=Cause.OUT_OF_MEMORY, exit_code=None)
    return status


def explain(status: JobStatus, stderr_tail: str) -> JobStatus:
    if status.state is not State.FAILED or status.cause not in (Cause.EXIT, Cause.SIGNAL, Cause.UNKNOWN):
        return status
    # The file is appended to, so what stands before a requeue belongs to an earlier start.
    latest = re.split(r"\*\*\* JOB .* DUE TO (?:JOB REQUEUE|PREEMPTION|NODE FAILURE)", stderr_tail)[-1]
    if _MEMORY_KILL.search(latest):
        return replace(status, cause=Cause.OUT_OF_MEMORY, exit_code=None)
    if status.signal == _LAUNCH_SIGNAL and not stderr_tail:
        return replace(status, cause=Cause.LAUNCH, reason=_LAUNCH_NOTE)
    return status


def _ended(status: JobStatus, record: Record) -> JobStatus:
    name = record.state_name
    state, cause = _ENDED.get(name, (State.FAILED, Cause.UNKNOWN))
    status = replace(status, state=state, cause=cause, since=record.ended)
    if name not in _ENDED:
        return replace(status, reason=f"unknown Slurm state {name}")
    if name == "DEADLINE":
        return replace(status, reason="it could not finish before its --deadline")
    if name == "COMPLETED" and not record.exit_code and not record.signal:
        return replace(status, exit_code=0, reason="")
    if name not in ("COMPLETED", "FAILED"):  # the code is Slurm's own, and not the job's
        return status
    status = replace(status, state=State.FAILED)
    if record.signal == _LAUNCH_SIGNAL:
        return replace(status, cause=Cause.LAUNCH, signal=record.signal, reason=_LAUNCH_NOTE)
    if status.usage.node is None or (record.reason == "JobLaunchFailure" and not record.signal):
        return replace(status, cause=Cause.LAUNCH)
    if record.signal:
        return replace(status, cause=Cause.SIGNAL, signal=record.signal)
    if record.is_exit_code_cut:  # a code in doubt is not given: ``exit_codes`` could take it for a success
        shown = record.exit_code or 0
        return replace(status, cause=Cause.UNKNOWN, reason=f"its exit code was {shown} or {shown + 128}")
    if record.exit_code:
        return replace(status, cause=Cause.EXIT, exit_code=record.exit_code, reason="")
    return replace(status, cause=Cause.UNKNOWN)


@lru_cache(maxsize=256)
def _hold_for(reason: str) -> Hold | None:
    word = re.sub(r"[ _]", "", reason).lower()
    return next((hold for pattern, hold in _HOLDS.items() if re.fullmatch(pattern, word)), None)


def _duration(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=max(0, seconds))


def _path(record: Record, job_id: str, pattern: str) -> str | None:
    if not pattern or pattern == os.devnull:
        return None
    if "_" in job_id and not record.nodes and re.search(r"%\d*[jJ]", pattern):
        return None  # an element gets its own number only when it starts
    node = record.batch_host or (record.nodes if _ONE_NODE.fullmatch(record.nodes) else None)
    raw_id = record.raw_id or job_id
    return expand_path(
        pattern, cwd=record.cwd, job_id=job_id, raw_id=raw_id, name=record.name, user=record.user, node=node
    )
