"""Writes the samples. It runs only on the release, through `regenerate`, so the private names here never change."""

import asyncio
import dataclasses
import enum
import json
import os
import re
import socket
import sqlite3
import sys
import tempfile
import types
import typing
from collections.abc import Mapping
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

from airflow.sdk._shared.secrets_masker import mask_secret
from airflow_provider_batch._model.codec import decode, encode
from airflow_provider_batch._schedulers.htcondor.dag_state import Record
from airflow_provider_batch._supervision.succession import Try
from airflow_provider_batch._supervision.watch_notes import WatchNotes
from airflow_provider_batch._tree.entry import TreeEntry

from airflow_provider_batch import BatchHook, JobSpec, SubmitRefused
from airflow_provider_batch._airflow import leg
from airflow_provider_batch._model.attempt import Attempt
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, Hold, State
from airflow_provider_batch._schedulers.local import scheduler
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.state import TreeState
from tests.released import snapshot
from tests.released.cases import CASES, SECRET
from tests.released.release import PROJECT, SAMPLES
from tests.released.tasks import Run
from tests.testbed.waiting import wait_for

RECORDS = {
    "batch_job": Attempt,
    "batch_tree": TreeEntry,
    "dag.json": Record,
    "definition": Definition,
    "exit": ExitRecord,
    "rules": Rules,
    "try": Try,
    "watch.json": WatchNotes,
}
RESOURCES = {"cpus": 2, "memory": "1.5G", "disk": "10G", "gpus": 1, "nodes": 2, "walltime": "90m", "priority": 5}
RESOURCES |= {"partition": "short", "account": "lab", "sites": ["a", "b"], "exclude_sites": "c"}
SPECS = [
    {"command": "true"},
    {"command": ["echo", "größe", 1], "name": "named", "env": {"B": 2, "A": "1"}, "setup": ["module load gcc"]},
    {"command": "true", "cwd": "/data", "options": {"qos": "long", "exclusive": True}, "container": "/images/a.sif"},
    {"command": "true", **RESOURCES},
    {"command": "true", "exit_codes": {"3": "skip"}, "queue_timeout": "1h", "on_lost": "wait", "held_timeout": None},
    {"command": "true", "memory": 100, "escalate": {"memory": 2}, "files": {"notes.txt": "text"}},
    {"command": "true", "inputs": {"/dags/in": "in"}, "outputs": {"/dags/out": "out"}, "worker_dir": "/dags"},
    {"script": "/jobs/a.sbatch", "args": ["x"]},
    {"local_script": "/dags/a.sbatch"},
    {"submit_file": "/jobs/a.sub", "macros": {"run": 1}},
    {"local_submit_file": "/dags/a.sub"},
    {"dag_file": "/jobs/a.dag"},
    {"local_dag_file": "/dags/a.dag"},
]


class Recording(ExitStack):
    """Each method that is named after a case leaves the run as that case finds it."""

    def __init__(self, run, root):
        super().__init__()
        self.run, self.root = run, root

    def job_queued(self):
        self._stall_from(1)
        self.run.step()

    def job_ended(self):
        self._steps(2)

    def job_timed_out(self):
        self._stall_from(1)
        self._steps(2)

    def job_refused(self):
        self._refuse()
        self.enter_context(patch.object(leg, "SHORTEST_DEFERRAL_SECONDS", 0))
        self.run.step()

    def job_not_recorded(self):
        self._fail_to_save("handle")

    def job_to_adopt(self):
        self._fail_to_save("released")

    function_to_adopt = job_to_adopt

    def job_failed(self):
        self._steps(3)

    array_failed = job_failed

    def job_resubmitted(self):
        self._stall_from(2)
        self.run.step()
        hook, handles = BatchHook("sample"), self.run.row.trigger[1]["work"]["handles"]
        hook.wait(handles, timeout=60)
        self._wait_until_idle()
        assert hook.resubmit(handles, memory="300M")[0].ok

    def array_retrying(self):
        self.run.step()
        self._drive_until_released(2)

    def array_refused(self):
        self._refuse()
        self._steps(3)

    def array_cleared(self):
        self.run.step()
        self._drive_until_released(1)
        self.run.row.event = {"version": 1, "deadline": None}
        self.run.work(is_stopped=True)
        self.run.row.state, self.run.row.max_tries = None, 1
        self.run.step()

    def array_changed(self):
        self.run.dag.get_task("task").items = [4, 5]
        self.run.step()
        self._drive_until_released(1)
        self.run.dag = CASES["array_changed"].dag()
        self.run.row.state, self.run.row.max_tries = None, 1
        self.run.step()

    def tree_in_a_wave(self):
        self._steps(3)
        self._drive_until_released(1)

    def tree_retrying(self):
        self._steps(6)
        self._drive_until_released(3)

    def tree_too_large(self):
        self._steps(5)

    def _steps(self, count):
        for _ in range(count):
            self.run.step()

    def _refuse(self):
        refusal = SubmitRefused("The scheduler is busy", permanent=False)
        self.enter_context(patch.object(scheduler.LocalScheduler, "submit_held", side_effect=refusal))

    def _fail_to_save(self, field):
        def fail(entry):
            if field in entry:
                raise ConnectionError("Airflow's API does not answer")

        self._stall_from(1)
        self.run.before_saving = fail
        self.run.step()

    def _stall_from(self, submission):
        """This process starts no job once there are so many submissions."""

        def dispatch(store):
            if store.execute("SELECT count(*) FROM submissions").fetchone()[0] < submission:
                real(store)

        real = scheduler.dispatch
        self.enter_context(patch.object(scheduler, "dispatch", dispatch))

    def _drive_until_released(self, count):
        def is_there():
            return sum(path.read_text().count('"released"') for path in self.root.glob("**/journal/[0-9]*")) >= count

        async def drive():
            waiting = asyncio.create_task(self.run.wait())
            await asyncio.to_thread(wait_for, is_there)
            waiting.cancel()

        self._stall_from(count)
        asyncio.run(drive())

    def _wait_until_idle(self):
        if (path := self.root / snapshot.QUEUE).exists():
            with closing(sqlite3.connect(path)) as queue:
                wait_for(lambda: not queue.execute("SELECT 1 FROM jobs WHERE state = 'running'").fetchall())


def record_case(name):
    case, host = CASES[name], socket.gethostname()
    with tempfile.TemporaryDirectory() as directory, snapshot.site_at(root := Path(directory)):
        with Recording(Run(case.dag()), root) as recording:
            getattr(recording, name)()
            recording._wait_until_idle()
        taken, runtime = snapshot.take(root, recording.run.rows)
    text = re.sub(rf"\b{re.escape(host)}\b", snapshot.HOST, json.dumps(taken).replace(str(PROJECT), "/dags"))
    taken = json.loads(text)
    taken["replays"] = [list(replay(*journal)) for journal in snapshot.journals_in(taken)]
    known = SAMPLES / "runtime.json"
    save("runtime", (json.loads(known.read_text()) if known.exists() else {}) | runtime)

    # The release itself must end the case as later ones are asked to.
    with tempfile.TemporaryDirectory() as directory, snapshot.site_at(root := Path(directory)):
        (run := Run(case.dag(), snapshot.restore(taken, root))).finish()
        case.check(run, root)
    return taken


def replay(definition, entries):
    state = TreeState(decode(Definition, definition))
    for events in entries:
        state.apply(events)
        nodes = [
            [n.label, n.stage, n.attempts, n.setbacks, n.directory, n.result, n.failure and n.failure.verdict]
            for n in state.nodes
        ]
        yield [state.is_done, state.closed, state.room, sorted(state.intents), sorted(state.voided), nodes]


def filled(kind, name, *, is_full):
    """A value of the type. In records, fields that hold no record keep their defaults, unless `is_full`."""
    origin, parts = typing.get_origin(kind), [each for each in typing.get_args(kind) if each is not type(None)]
    if dataclasses.is_dataclass(kind):
        hints, values = typing.get_type_hints(kind), {}
        for each in dataclasses.fields(kind):
            is_required = each.default is each.default_factory is dataclasses.MISSING
            if is_full or is_required or holds_a_record(hints[each.name]):
                value = filled(hints[each.name], each.name, is_full=is_full)
                values[each.name] = not each.default if isinstance(each.default, bool) else value
        return kind(**values)
    if origin in (typing.Union, types.UnionType):
        return filled(parts[0], name, is_full=is_full)
    values = [filled(each, name, is_full=is_full) for each in parts if each is not ...]
    if origin in (dict, Mapping):
        return {values[0]: values[1]}
    if origin:
        return tuple(values) if origin is tuple else values
    if isinstance(kind, enum.EnumMeta):
        return list(kind)[-1]
    number = sum(name.encode())  # so that two fields cannot be swapped unnoticed
    return {int: number, float: number + 0.5, bool: True, timedelta: timedelta(seconds=number)}.get(kind, name)


def holds_a_record(kind):
    return dataclasses.is_dataclass(kind) or any(map(holds_a_record, typing.get_args(kind)))


def record_formats():
    owners = [("prod", Owner("genomes", "manual__2026-01-01T00:00:00+00:00", "group.größe", 7), 2), (None, Owner(), 0)]
    where = {"directory": "/w/jobs/a", "marker": "/w/marker-1", "submitted_at": 1000.5, "wrapped": True}
    handles = [
        JobHandle("slurm", "227", ("227",), **where),
        JobHandle("slurm", "227", ("227_0", "227_1", "227_2", "227_7"), cluster="alpha", array=True, **where),
        JobHandle("htcondor", "12", ("12.0",), **where),
        JobHandle("htcondor", "12", ("12.0", "12.1", "12.2"), cluster="schedd.example.org", array=True, **where),
    ]
    samples = {name: [filled(kind, name, is_full=each) for each in (True, False)] for name, kind in RECORDS.items()}
    return {
        "records": {name: [[encode(r), encode(r, complete=True)] for r in both] for name, both in samples.items()},
        "words": {kind.__name__: [each.value for each in kind] for kind in (Cause, Hold, State, Verdict)},
        "keys": [[new_key(each[0], each[1], each[2]), each[0], encode(each[1]), each[2]] for each in owners],
        "handles": [[each.to_json(), {job: each.directory_of(job) for job in each.members}] for each in handles],
        "fingerprints": [[each, JobSpec(**each).to_json(), JobSpec(**each).fingerprint()] for each in SPECS],
    }


def save(name, value):
    """One line for each file, row or record, so that a sample can be read and searched."""

    def lines(value, depth):
        if depth and value and isinstance(value, dict):
            return "{\n" + ",\n".join(f"{json.dumps(k)}: {lines(v, depth - 1)}" for k, v in value.items()) + "\n}"
        return json.dumps(value)

    (SAMPLES / f"{name}.json").write_text(lines(value, 2) + "\n")


if __name__ == "__main__":
    mask_secret(SECRET)
    os.environ["PATH"] = snapshot.PATH
    for name in sys.argv[1:] or ["formats", *CASES]:
        save(name, record_formats() if name == "formats" else record_case(name))
