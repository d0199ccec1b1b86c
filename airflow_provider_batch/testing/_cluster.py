"""The queue behind ``FakeScheduler``. It outlives the processes that talk to it, as a real one does."""

from __future__ import annotations

import itertools
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Protocol

from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources, check_names
from airflow_provider_batch._model.status import Cause, Hold, JobStatus, State, Usage
from airflow_provider_batch._model.submission import Submission

NODE = "fake-node"
_CAUSES = (Cause.OUT_OF_MEMORY, Cause.WALLTIME, Cause.NODE_FAILURE, Cause.PREEMPTED, Cause.LAUNCH)


@dataclass(eq=False)
class Job:
    """One job of a ``FakeCluster``. ``index`` is None outside an array. Its request is ``status.requested``."""

    group: Group = field(repr=False)
    index: int | None
    status: JobStatus
    started_at: float = 0
    ended_at: float = 0

    @property
    def id(self) -> str:
        return self.status.job_id

    @property
    def state(self) -> State:
        return self.status.state

    @property
    def directory(self) -> str:
        return self.group.submission.directory + ("" if self.index is None else f"/{self.index}")


@dataclass(eq=False)
class Group:
    """The jobs of one submission."""

    id: str
    submission: Submission
    submitted_at: float
    jobs: dict[str, Job] = field(default_factory=dict)
    waiting: deque[Job] = field(default_factory=deque)
    running: int = 0


class Nodes(Protocol):
    """Where jobs run. Each end that was not asked for is reported to ``FakeCluster.end``."""

    def start(self, job: Job, cluster: FakeCluster) -> None: ...
    def kill(self, job: Job) -> None: ...
    def catch_up(self, cluster: FakeCluster) -> None: ...


class FakeCluster:
    """
    The queue behind ``FakeScheduler``. ``fake_cluster`` makes one. A test reads ``jobs``, and may ``fail_next``.

    It starts a job as soon as it is released and its array has room. Like Slurm, it cannot tell our hold from a
    person's, and does not say since when a job is held.

    :ivar shown_for: seconds for which the queue still shows a job that has ended
    :ivar submit_seconds: how long a submit takes. The jobs are made at its end, whether or not anyone still waits.
    :ivar transfers: the nodes do not see ``work_dir``. Only pilots act on that.
    :ivar hangs: the calls that give no answer until their time limit
    :ivar refusals: by action, such as ``release``, how many more calls are refused
    :ivar short_answers: by action, how many more calls do nothing and give no result
    """

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.groups: dict[str, Group] = {}
        self.unfinished: dict[str, Job] = {}
        self.shown_for = 60.0
        self.keeps_history = True
        self.max_array_size = 1000
        self.submit_seconds = 0.0
        self.transfers = False
        self.hangs: set[str] = set()
        self.refusals: Counter[str] = Counter()
        self.short_answers: Counter[str] = Counter()
        self._ids = itertools.count(1)
        self._failures: deque[Cause] = deque()

    @property
    def jobs(self) -> list[Job]:
        """All that were ever submitted, oldest first. Each has its ``id``, ``state``, ``status`` and ``directory``."""
        return [job for group in self.groups.values() for job in group.jobs.values()]

    def fail_next(self, cause: Cause | str, times: int = 1) -> None:
        """
        The next jobs to start fail at once, without running.

        :param cause: ``out_of_memory``, ``walltime``, ``node_failure``, ``preempted`` or ``launch``
        """
        check_names([str(cause)], list(map(str, _CAUSES)), "cause")
        self._failures.extend([Cause(cause)] * times)

    def add(self, submission: Submission, requested: Resources) -> Group:
        group = Group(str(next(self._ids)), submission, time.time())
        for index in [None] if submission.size is None else range(submission.size):
            name = group.id if index is None else f"{group.id}_{index}"
            status = JobStatus(name, State.HELD, hold=Hold.PERSON, submitted_at=group.submitted_at, requested=requested)
            group.jobs[name] = self.unfinished[name] = Job(group, index, status)
        self.groups[group.id] = group
        return group

    def select(self, handle: JobHandle) -> Iterator[Job]:
        group = self.groups.get(handle.job_id.partition("_")[0])
        if group and handle.key in (None, group.submission.key):
            names = handle.members or (group.jobs if handle.job_id == group.id else [handle.job_id])
            yield from (group.jobs[name] for name in names if name in group.jobs)

    def is_shown(self, job: Job) -> bool:
        return not job.state.is_final or time.time() < job.ended_at + self.shown_for

    def release(self, job: Job) -> None:
        if job.state is State.HELD:
            job.group.waiting.append(job)
            self._move(job, State.QUEUED)

    def hold(self, job: Job, reason: str = "", hold: Hold = Hold.PERSON) -> None:
        self._kill(job)
        self._move(job, State.HELD, hold=hold, reason=reason)

    def cancel(self, job: Job, reason: str = "") -> None:
        self._kill(job)
        self.end(job, State.CANCELLED, Cause.REMOVED, reason=reason)

    def fail(self, job: Job, cause: Cause) -> None:
        self._kill(job)
        self.end(job, State.FAILED, cause)

    def requeue(self, job: Job) -> None:
        self.hold(job)
        self.release(job)

    def end(self, job: Job, state: State, cause: Cause | None = None, **details: Any) -> None:
        job.ended_at = time.time()
        if job.status.starts:
            waited, ran = job.started_at - job.group.submitted_at, job.ended_at - job.started_at
            details["usage"] = Usage(wall_time=timedelta(seconds=ran), queue_time=timedelta(seconds=waited), node=NODE)
        del self.unfinished[job.id]
        self._move(job, state, cause=cause, since=job.ended_at, **details)

    def _kill(self, job: Job) -> None:
        if job.state is State.RUNNING:
            self.nodes.kill(job)

    def _move(self, job: Job, state: State, **details: Any) -> None:
        group = job.group
        group.running -= job.state is State.RUNNING
        job.status = replace(job.status, **{"state": state, "hold": None, "reason": "", "since": None, **details})
        while group.waiting and group.running < (group.submission.max_running or len(group.jobs)):
            if (following := group.waiting.popleft()).state is State.QUEUED:
                self._start(following)

    def _start(self, job: Job) -> None:
        job.group.running += 1
        job.started_at = time.time()
        job.status = replace(job.status, state=State.RUNNING, starts=job.status.starts + 1, since=job.started_at)
        if self._failures:
            self.end(job, State.FAILED, self._failures.popleft())
        else:
            self.nodes.start(job, self)
