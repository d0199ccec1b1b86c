"""What can be asked of the queue. Each function blocks, and is called inside a transaction."""

from __future__ import annotations

import json
import re
import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache

from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import NO_USAGE, ActionResult, Cause, Hold, JobStatus, State, Usage
from airflow_provider_batch._schedulers.local.dispatch import SupervisorLink
from airflow_provider_batch._schedulers.local.launch import Launch, Outcome
from airflow_provider_batch._schedulers.local.plan import ENFORCED, Plan
from airflow_provider_batch._schedulers.local.store import Store

JOB_ID = re.compile(r"([0-9]{1,18})(?:[._][0-9]{1,18})?")
KEPT_FOR = timedelta(days=30)
_UNFINISHED = "state IN ('held', 'queued', 'running')"
# Without the submission's handle and variables, which every row would have a copy of.
_JOBS_BRIEFLY = "SELECT jobs.*, key, submitted_at, member_format FROM jobs JOIN submissions ON id = submission"

# Changes one unfinished job, or says why it cannot.
Action = Callable[[Store, sqlite3.Row], str | None]


def reserve_ids(store: Store, count: int) -> int:
    """The first of ``count`` ids that nobody else gets."""
    store.execute("UPDATE ids SET last = last + ?", (count,))
    return int(store.execute("SELECT last FROM ids").fetchone()[0]) - count + 1


def add(store: Store, handle: JobHandle, plan: Plan, slots: int) -> JobHandle:
    _forget_oldest(store)
    number, now = int(handle.job_id), handle.submitted_at
    shared = (json.dumps(handle.to_json()), now, plan.member_format, json.dumps(plan.env), slots, plan.max_running)
    store.execute("INSERT INTO submissions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (number, handle.key, *shared))
    store.execute_many(
        "INSERT INTO jobs (submission, position, launch, cpus, memory, walltime, since, hold, state, reason)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'held', 'Submitted held')",
        (
            (number, job.position, job.launch.dumps(), *_amounts(job.resources).values(), now, Hold.SUBMITTED.value)
            for job in plan.jobs
        ),
    )
    return handle.only(plan.member_format.format(number, job.position) for job in plan.jobs)


def find(store: Store, key_prefix: str) -> list[JobHandle]:
    handles = []
    query = f"SELECT * FROM submissions WHERE id IN (SELECT submission FROM jobs WHERE {_UNFINISHED}) ORDER BY id"
    for row in store.execute(query).fetchall():
        if row["key"].startswith(key_prefix):
            jobs = store.execute(f"SELECT position FROM jobs WHERE submission = ? AND {_UNFINISHED}", (row["id"],))
            members = [row["member_format"].format(row["id"], index) for index in sorted(job[0] for job in jobs)]
            handles.append(JobHandle.from_json(json.loads(row["handle"])).only(members))
    return handles


def select(store: Store | None, handle: JobHandle) -> dict[str, sqlite3.Row]:
    """The handle's jobs by id. Another key under the same id means that the queue's file was made anew."""
    if store is None or not handle.job_id.isdecimal():
        return {}
    query, number = f"{_JOBS_BRIEFLY} WHERE submission = ?", int(handle.job_id)
    if handle.members:
        query += " AND position = ?"
        rows = [row for member in handle.members for row in store.execute(query, (number, index_of(member)))]
    else:
        rows = store.execute(f"{query} ORDER BY position", (number,)).fetchall()
    jobs = {
        row["member_format"].format(number, row["position"]): row for row in rows if handle.key in (None, row["key"])
    }
    return {member: jobs[member] for member in handle.members or jobs if member in jobs}


def status_of(member: str, job: sqlite3.Row, *, host: str, now: float) -> JobStatus:
    state, started, launch = State(job["state"]), job["started_at"], Launch.loads(job["launch"])
    usage = NO_USAGE
    if started is not None:
        usage = Usage(
            cpu_time=_duration(job["cpu_time"]),
            peak_memory=job["peak_memory"],
            wall_time=_duration((now if state is State.RUNNING else job["ended_at"]) - started),
            queue_time=_duration(started - job["submitted_at"]),
            node=host,
        )
    return JobStatus(
        job_id=member,
        state=state,
        cause=job["cause"] and Cause(job["cause"]),
        exit_code=job["exit_code"],
        signal=job["signal"],
        reason="Waiting for a free slot" if state is State.QUEUED else job["reason"],
        native_state=state.value,
        hold=job["hold"] and Hold(job["hold"]),
        starts=job["starts"],
        submitted_at=job["submitted_at"],
        since=job["since"],
        usage=usage,
        requested=_requested(job["cpus"], job["memory"], job["walltime"], launch.tasks),
        stdout=launch.stdout,
        stderr=launch.stderr,
    )


def act(store: Store | None, handle: JobHandle, action: Action, *, is_done_when_gone: bool) -> Sequence[ActionResult]:
    jobs = select(store, handle)
    results = []
    for member in handle.members or jobs or [handle.job_id]:
        job = jobs.get(member)
        if store is None or job is None or State(job["state"]).is_final:
            results.append(ActionResult(member, is_done_when_gone, "already finished" if job else "no such job"))
        else:
            refusal = action(store, job)
            results.append(ActionResult(member, refusal is None, refusal or ""))
    return results


def cancel(store: Store, job: sqlite3.Row, *, reason: str) -> None:
    if job["state"] != State.RUNNING:
        store.update(job, state=State.CANCELLED, cause=Cause.REMOVED, reason=reason, hold=None, since=time.time())
    elif job["cancel_reason"] is None:
        store.update(job, cancel_reason=reason)


def wake_cancelled(store: Store) -> None:
    """Call this after the transaction, or a supervisor would wake to find nothing new."""
    for job in store.running():
        if job["cancel_reason"] is not None:
            SupervisorLink(store.directory, job["supervisor"]).wake()


def hold(store: Store, job: sqlite3.Row, *, reason: str) -> str | None:
    if job["state"] == State.RUNNING:
        return "it is running, and the local backend holds only waiting jobs"
    if job["hold"] in (None, Hold.SUBMITTED):
        store.update(job, state=State.HELD, hold=Hold.PERSON, reason=reason, since=time.time())
    return None


def release(store: Store, job: sqlite3.Row) -> None:
    if job["state"] == State.HELD:
        store.update(job, **Outcome(State.QUEUED)._asdict(), hold=None, since=time.time())


def edit(store: Store, job: sqlite3.Row, *, resources: Resources) -> str | None:
    if job["state"] == State.RUNNING:
        return "it is running, and only a waiting job can be edited"
    if resources.ntasks or resources.ntasks_per_node:
        return "the tasks of a local job cannot be edited"
    if resources.cpus:
        resources = replace(resources, cpus=resources.cpus * (Launch.loads(job["launch"]).tasks or 1))
    if changes := {name: value for name, value in _amounts(resources).items() if value is not None}:
        store.update(job, **changes)
    return None


def _forget_oldest(store: Store) -> None:
    """More go than come, so the file stays small without any one submission paying for it."""
    cutoff = time.time() - KEPT_FOR.total_seconds()
    needed = f"SELECT 1 FROM jobs WHERE submission = id AND ({_UNFINISHED} OR since > :cutoff)"
    oldest = "SELECT id, submitted_at FROM submissions ORDER BY id LIMIT 20"
    query = f"SELECT id FROM ({oldest}) WHERE submitted_at < :cutoff AND NOT EXISTS ({needed})"
    for (number,) in store.execute(query, {"cutoff": cutoff}).fetchall():
        store.execute("DELETE FROM jobs WHERE submission = ?", (number,))
        store.execute("DELETE FROM submissions WHERE id = ?", (number,))


def _amounts(resources: Resources) -> dict[str, float | None]:
    seconds = resources.walltime.total_seconds() if resources.walltime else None
    return dict(zip(ENFORCED, (resources.cpus, resources.memory, seconds), strict=True))


@lru_cache(maxsize=256)
def _requested(cpus: int | None, memory: int | None, walltime: float | None, tasks: int | None) -> Resources:
    return Resources(cpus=cpus and cpus // (tasks or 1), memory=memory, walltime=_duration(walltime), ntasks=tasks)


def _duration(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=max(0, seconds))
