"""The detached program that runs the job it was started for, and then others for as long as any fit."""

from __future__ import annotations

import json
import os
import signal
import sqlite3
import sys

from airflow_provider_batch._model.status import Cause, State
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._schedulers.local.dispatch import SupervisorLink, dispatch
from airflow_provider_batch._schedulers.local.execution import MARKER, Execution, adopt_orphans, restore_signals
from airflow_provider_batch._schedulers.local.launch import UMASK, Launch, Outcome
from airflow_provider_batch._schedulers.local.store import Store

_PIPE = 0


class Supervisor:
    def __init__(self, directory: str, name: str) -> None:
        self._link = SupervisorLink(directory, name)
        self._store = Store(directory, lock_timeout=3600)
        self._is_told_to_stop = False
        os.umask(umask := os.umask(0))
        self._umask = umask

    def serve(self) -> None:
        self._listen()
        with self._store.transaction():
            job = self._store.job_of(self._link.name)
        while job:
            outcome = self._interruption() or self._run(job)
            with self._store.transaction():
                if outcome.state is State.HELD:  # a held job would outlast a cancel that came just now
                    outcome = self._interruption() or outcome
                if self._store.job_of(self._link.name):  # a final state never changes
                    self._store.finish(job, outcome)
                if not self._is_told_to_stop:
                    dispatch(self._store, idle=self._link)
                job = self._store.job_of(self._link.name)
        self._link.remove()
        self._store.close()

    def _listen(self) -> None:
        """Signals are written to the pipe too, so that there is one thing to wait on."""
        restore_signals()
        os.set_blocking(_PIPE, False)
        signal.set_wakeup_fd(_PIPE, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._stop)

    def _stop(self, *_: object) -> None:
        self._is_told_to_stop = True

    def _interruption(self) -> Outcome | None:
        job = self._store.job_of(self._link.name)
        if job and job["cancel_reason"] is not None:
            return Outcome(State.CANCELLED, Cause.REMOVED, job["cancel_reason"])
        if self._is_told_to_stop or not job:
            return Outcome(State.FAILED, Cause.NODE_FAILURE, "The job's supervisor was told to stop")
        return None

    def _run(self, job: sqlite3.Row) -> Outcome:
        launch = Launch.loads(job["launch"])
        if not launch.transfer:
            return self._execute(job, launch)
        from airflow_provider_batch._schedulers.local.scratch import run_in_scratch  # few jobs need its imports

        return run_in_scratch(
            launch, launch.transfer, lambda inside: self._interruption() or self._execute(job, inside)
        )

    def _execute(self, job: sqlite3.Row, launch: Launch) -> Outcome:
        env = {**json.loads(job["env"]), **launch.env, MARKER: self._link.name}
        os.umask(int(env.pop(UMASK), 8) if UMASK in env else self._umask)
        memory = job["memory"] and job["memory"] * MIB
        tree = self._link.tree(is_ours=True)
        adopt_orphans(True)
        try:
            return Execution(tree, _PIPE, self._interruption, memory=memory, walltime=job["walltime"]).run(launch, env)
        finally:
            os.umask(self._umask)
            adopt_orphans(False)  # the supervisors that we start between jobs belong to no job


def main() -> None:
    Supervisor(*sys.argv[1:]).serve()
