"""Runs the planned jobs as one DAG run, and does to each what the plan says."""

import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial

from airflow_provider_batch._model.key import Owner, owner_prefix
from tests.chaos import shapes, storage_faults
from tests.chaos.audit import Seen
from tests.chaos.ledger import SCRIPT, Ledger
from tests.chaos.plan import ACTIONS, CLEARS, FINAL_TRY, KILLS, MARKS, OTHER_PARTS
from tests.chaos.site_faults import newest_triggerer
from tests.testbed.dag_run import TASK_ENDED
from tests.testbed.scenario import LOSING_REPLIES
from tests.testbed.waiting import wait_for

DEPLOYMENT = "chaos"
CANCEL_PATIENCE = 90
FULL_SECONDS, LATE_SECONDS, FROZEN_SECONDS = 30, 15, 30
# A mapped task for each set of arguments that cannot be mapped over.
TASKS = {
    "job": {"retries": 3},
    "execution_timeout": {"execution_timeout": timedelta(seconds=45)},
    "kill_on_last_try": {},
}


class Campaign(ExitStack):
    def __init__(self, scenario, jobs):
        super().__init__()
        self._scenario, self._airflow, self._site = scenario, scenario.airflow, scenario.site
        self._jobs = jobs
        self._connections = {}
        self._rows = {}
        self._pending = [job for job in jobs if job.fault in ACTIONS]
        self._requeued = {}
        self._disks = {}
        self._late = [job for job in jobs if job.fault == "late_files"]
        self._chains = [job for job in jobs if job.fault == "clear_between_links"]
        self._to_mend = []
        self.seconds_until_gone = []

    @property
    def faults_not_inflicted(self):
        return len(self._pending) + len(self._late) + len(self._chains)

    def forget_one(self):
        """Its first start is left to run, so its task does not end."""
        self._pending.pop()

    def start(self):
        (self._scenario.directory / "job.sh").write_text(SCRIPT)
        rows = defaultdict(list)
        self._scenario.add_line(shapes.PREAMBLE)
        for job in self._jobs:
            if job.shape != "job":
                task_id, code = shapes.task_of(self._scenario.directory, job, self._connection(job))
                self._rows[job.number] = (task_id, -1)
                self._scenario.add_line(code)
                continue
            task_id = job.fault if job.fault in FINAL_TRY else "job"
            self._rows[job.number] = (task_id, len(rows[task_id]))
            rows[task_id].append(self._arguments(job))
        for task_id, mapped in rows.items():
            shared = {"task_id": task_id, **shapes.SHARED, **TASKS[task_id]}
            self._scenario.add_line(f"InterruptedOperator.partial(**{shared!r}).expand_kwargs({mapped!r})")
        self._scenario.start()
        self._run = self._scenario.run

    def unfinished(self):
        states = self._run.states()
        return sum(states.get(row, [None])[0] not in TASK_ENDED for row in self._rows.values())

    def act_on_running_jobs(self):
        """Inflict the faults that have come due, and time how long the jobs of stopped tasks take to go."""
        states, triggerer = self._run.states(), newest_triggerer(self._airflow)
        stopped = {}
        self._clear_between_links()
        for job in [job for job in self._pending if self._is_watched(job, states, triggerer)]:
            self._pending.remove(job)
            job_id = self._ledger(job).starts[0]
            began = time.monotonic()
            self._act(job, job_id)
            if job.fault in (*CLEARS, *MARKS):
                stopped[job.kind, job_id] = began
            self._note_gone(stopped)
        with suppress(TimeoutError):  # the audit will find them
            wait_for(lambda: self._clear_between_links() or self._note_gone(stopped), CANCEL_PATIENCE, interval=0.5)
        self._hurry_requeued()
        self._mend_storage()

    def observe(self, *, reap):
        """Each job with what was seen of it. Only a kill on the last try may leave its job to `reap`."""
        for_reap = [job for job in self._jobs if job.fault == "kill_on_last_try"]
        others = [job for job in self._jobs if job not in for_reap]
        with suppress(TimeoutError):
            wait_for(lambda: not any(self._left(others).values()), CANCEL_PATIENCE, interval=1)
        left = self._left(self._jobs)
        if reap and for_reap:
            for conn_id in {self._connection(job) for job in for_reap}:
                self._airflow.cli("batch", "reap", "--conn-id", conn_id, "--cancel", "--older-than", "1s")
            with suppress(TimeoutError):
                wait_for(lambda: not any(self._left(for_reap).values()), CANCEL_PATIENCE, interval=1)
            left |= self._left(for_reap)
        query = "SELECT task_id, map_index, key, value FROM xcom WHERE dag_id = %s"
        xcoms = {row[:3]: row[3] for row in self._airflow.sql(query, self._run.dag_id)}
        states = self._run.states()

        def seen(job):
            row = self._rows[job.number]
            exit_code, result = xcoms.get((*row, "job"), {}).get("exit_code"), xcoms.get((*row, "return_value"))
            others = tuple(self._ledger(job, part) for part in OTHER_PARTS[job.shape])
            main_result = result[0] if others and result else result
            return Seen(self._ledger(job), states[row][0], exit_code, main_result, left[job], others)

        return [(job, seen(job)) for job in self._jobs]

    def cancel_what_is_left(self):
        for job, ids in self._left(self._jobs).items():
            if ids:
                self._site.user("scancel" if job.kind == "slurm" else "condor_rm", *ids, check=False)

    def _connection(self, job):
        key = (job.route, job.fault == "lost_reply", job.fault == "full_disk" and job.number + 1)
        if key not in self._connections:
            extra = {
                "deployment": DEPLOYMENT,
                "submit_retry_intervals": [10] * 30,
                "poll_interval": 2,
                "file_wait": 600,
            }
            if job.fault == "full_disk":
                self._disks[job] = self.enter_context(self._site.small_disk())
                extra["work_dir"] = self._disks[job].path
            self._connections[key] = self._scenario.connect(job.route, tools=key[1] and LOSING_REPLIES, **extra)
        return self._connections[key]

    def _arguments(self, job):
        step = "after_release" if job.fault == "kill_on_last_try" else job.fault if job.fault in KILLS else "never"
        return {
            "conn_id": self._connection(job),
            "command": shapes.command_of(self._scenario.directory, job),
            "step": step,
            "checkpoint": job.is_chain,
        }

    def _ledger(self, job, part="main"):
        return Ledger.read(shapes.ledger_path(self._scenario.directory, job, part))

    def _is_watched(self, job, states, triggerer):
        task_id, index = row = self._rows[job.number]
        if states.get(row, [None])[0] != "deferred" or not self._ledger(job).starts:
            return False
        beside = [part for part in OTHER_PARTS[job.shape] if job.is_in_pilots and part != "follow-on"]
        if not all(self._ledger(job, part).ends for part in beside):
            return False
        log = self._run.log(task_id, states[row][1], index, triggerer=triggerer)
        return bool(log) if OTHER_PARTS[job.shape] else f"{self._ledger(job).starts[0]} is running" in log

    def _act(self, job, job_id):
        task_id, index = self._rows[job.number]
        is_slurm = job.kind == "slurm"
        if job.fault in CLEARS:
            self._spoil_storage(job)
            self._run.clear(task_id, index)
        elif job.fault in MARKS:
            self._run.mark(task_id, MARKS[job.fault], index)
        elif job.fault == "pilot_killed":
            self._signal("KILL", self._ledger(job).groups[:1])
        elif job.fault == "pilot_frozen":
            self._signal("STOP", groups := self._ledger(job).groups[:2])
            shapes.ledger_path(self._scenario.directory, job).with_suffix(".ledger.go").touch()
            self._to_mend.append((time.monotonic() + FROZEN_SECONDS, partial(self._signal, "CONT", groups)))
        elif job.fault == "outside_cancel":
            self._site.user("scancel" if is_slurm else "condor_rm", job_id)
        else:
            self._site.user(*(["scontrol", "requeue"] if is_slurm else ["condor_vacate_job", "-fast"]), job_id)
            self._requeued[job] = time.monotonic()

    def _signal(self, name, groups):
        self._site.user("bash", "-c", 'kill -s "$0" -- "$@"', name, *(f"-{group}" for group in groups))

    def _clear_between_links(self):
        """Or just after, if the next one has been quicker."""
        for job in [job for job in self._chains if self._ledger(job).links]:
            self._chains.remove(job)
            self._run.clear(*self._rows[job.number])

    def _spoil_storage(self, job):
        if job.fault == "full_disk":
            self._disks[job].fill()
            self._to_mend.append((time.monotonic() + FULL_SECONDS, self._disks[job].free))
        elif job.fault != "clear":
            spoil = storage_faults.purge if job.fault == "purged" else storage_faults.damage
            spoil(self._site, self._ledger(job).directories[0])

    def _mend_storage(self):
        now = time.monotonic()
        for job in [job for job in self._late if self._ledger(job).ends]:
            self._late.remove(job)
            reveal = partial(storage_faults.reveal_exit_record, self._site, self._ledger(job).directories[-1])
            self._to_mend.append((now + LATE_SECONDS, reveal))
        self._to_mend = [(at, mend) for at, mend in self._to_mend if now < at or mend() is False]

    def _hurry_requeued(self):
        """Both schedulers let a requeued job wait for a minute or two."""
        self._requeued = {job: since for job, since in self._requeued.items() if len(self._ledger(job).starts) < 2}
        for job, since in self._requeued.items():
            if job.kind == "htcondor":
                self._site.user("condor_reschedule", check=False)
            elif time.monotonic() > since + 3:  # Slurm fails a job that it starts within the second of its requeue
                job_id = self._ledger(job).starts[0]
                self._site.user("scontrol", "update", f"JobId={job_id}", "StartTime=now", check=False)

    def _note_gone(self, stopped):
        for kind in {kind for kind, _ in stopped}:
            live = self._site.live_jobs(kind)
            for key in [key for key in stopped if key[0] == kind and key[1] not in live]:
                self.seconds_until_gone.append(time.monotonic() - stopped.pop(key))
        return not stopped

    def _left(self, jobs):
        live = {kind: self._site.live_keys(kind) for kind in ("slurm", "htcondor")}

        def ids(job):
            prefix = owner_prefix(DEPLOYMENT, Owner(self._run.dag_id, self._run.run_id, *self._rows[job.number]))
            return tuple(job_id for job_id, key in live[job.kind].items() if prefix in key)

        return {job: ids(job) for job in jobs}
