"""Giving free slots to waiting jobs, each under a supervisor."""

from __future__ import annotations

import errno
import os
import sqlite3
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import psutil

from airflow_provider_batch._model.status import Cause, State
from airflow_provider_batch._schedulers.local.execution import ProcessTree
from airflow_provider_batch._schedulers.local.launch import Outcome, python_command, python_environment
from airflow_provider_batch._schedulers.local.store import JOBS, Store

LOG = "supervisor.log"
# The shell exits at once, so the supervisor is not our child: we need not reap it, and it does not die with our tree.
_DETACH = 'exec 3<&0; "$@" <&3 3<&- &'


class SupervisorLink:
    """
    Starts a supervisor, and reaches it from outside.

    Its standard input is a named pipe. A byte written there wakes it, and a pipe that nobody reads proves it dead,
    whatever has become of its process id and whether or not the machine has restarted.
    """

    def __init__(self, directory: str, name: str | None = None) -> None:
        self.name = name or os.urandom(8).hex()
        self._directory = directory
        self._pipe = os.path.join(directory, f"{self.name}.pipe")
        self._record = os.path.join(directory, f"{self.name}.processes")

    def start(self) -> None:
        program = python_command("supervisor", psutil.__file__)
        os.mkfifo(self._pipe, 0o600)
        with open(self._pipe, "r+b", buffering=0) as pipe, open(os.path.join(self._directory, LOG), "ab") as log:
            subprocess.run(
                ["/bin/sh", "-c", _DETACH, "sh", *program, self._directory, self.name],
                stdin=pipe,
                stdout=log,
                stderr=log,
                cwd=self._directory,
                env=python_environment(),
                start_new_session=True,
                timeout=30,
                check=True,
            )

    def is_alive(self) -> bool:
        return self._write(b"")

    def wake(self) -> None:
        self._write(b"\0")

    def tree(self, *, is_ours: bool) -> ProcessTree:
        return ProcessTree(self.name, self._record, is_ours=is_ours)

    def remove(self) -> None:
        for path in (self._pipe, self._record):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _write(self, data: bytes) -> bool:
        try:
            pipe = os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT):
                return False
            raise
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(pipe, data)
        os.close(pipe)
        return True


def dispatch(store: Store, idle: SupervisorLink | None = None) -> None:
    """
    End the jobs whose supervisor is dead, and start those that fit. Call it inside a transaction.

    :param idle: a supervisor that wants the first of them
    """
    for job in store.running():
        if not (link := SupervisorLink(store.directory, job["supervisor"])).is_alive():
            link.tree(is_ours=False).kill()
            store.finish(job, _without_supervisor(job, store.directory))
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


def _without_supervisor(job: sqlite3.Row, directory: str) -> Outcome:
    if job["cancel_reason"] is not None:
        return Outcome(State.CANCELLED, Cause.REMOVED, job["cancel_reason"])
    reason = f"The job's supervisor was killed, or the machine restarted. If neither, see {directory}/{LOG}"
    return Outcome(State.FAILED, Cause.NODE_FAILURE, reason)
