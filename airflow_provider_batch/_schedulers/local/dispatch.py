"""Giving free slots to waiting jobs."""

from __future__ import annotations

import sqlite3
import subprocess
import time
from collections import Counter
from collections.abc import Iterator

from airflow_provider_batch._model.status import Cause, State
from airflow_provider_batch._schedulers.local.launch import Outcome
from airflow_provider_batch._schedulers.local.store import JOBS, Store
from airflow_provider_batch._schedulers.local.supervisor_link import LOG, SupervisorLink


def dispatch(store: Store, idle: SupervisorLink | None = None) -> None:
    """
    End the jobs whose supervisor is dead, and start those that fit. Call it inside a transaction.

    :param idle: a supervisor that wants the first of them
    """
    for job in store.running():
        if not (link := SupervisorLink(store.directory, job["supervisor"])).is_alive():
            link.tree(is_ours=False).kill()
            store.finish(job, _abandoned(job, store.directory))
            link.remove()
    for job in _startable(store):
        link = idle or SupervisorLink(store.directory)
        try:
            if not idle:
                link.start()  # it waits for this transaction, and runs the job only if that commits
        except (OSError, subprocess.SubprocessError) as error:
            link.remove()
            store.finish(job, Outcome(State.FAILED, Cause.LAUNCH, f"Could not start a supervisor: {error}"))
            return
        idle, now = None, time.time()
        store.update(
            job, state=State.RUNNING, supervisor=link.name, since=now, started_at=now, starts=job["starts"] + 1
        )


def _startable(store: Store) -> Iterator[sqlite3.Row]:
    """First come, first served: nothing overtakes a job that waits for slots, so a large one cannot starve."""
    running = store.running()
    used = sum(map(_slots_of, running))
    counts = Counter(job["submission"] for job in running)
    passed = 0
    query = f"{JOBS} WHERE state = 'queued' AND submission > ? ORDER BY submission, position LIMIT 1"
    while job := store.execute(query, (passed,)).fetchone():
        if job["max_running"] and counts[job["submission"]] >= job["max_running"]:
            passed = job["submission"]
            continue
        used += _slots_of(job)
        if used > job["slots"]:
            return
        counts[job["submission"]] += 1
        yield job


def _slots_of(job: sqlite3.Row) -> int:
    return int(min(job["cpus"], job["slots"]))


def _abandoned(job: sqlite3.Row, directory: str) -> Outcome:
    if job["cancel_reason"] is not None:
        return Outcome(State.CANCELLED, Cause.REMOVED, job["cancel_reason"])
    reason = f"The job's supervisor was killed, or the machine restarted. If neither, see {directory}/{LOG}"
    return Outcome(State.FAILED, Cause.NODE_FAILURE, reason)
