"""A DAG put together by a test, whose tasks all start at once so that one fault can hit them all."""

import uuid
from dataclasses import dataclass

from airflow_provider_batch._model.key import Owner, owner_prefix
from tests.testbed.backend import Gate
from tests.testbed.waiting import wait_for

ROUTES = ("slurm_here", "slurm_ssh", "htcondor_here", "htcondor_ssh")
PATIENCE = 240
# For `Scenario.connect`: the job is queued, and its submitter is told something else.
LOSING_REPLIES = {
    "sbatch": 'real "$@" >/dev/null; echo "Socket timed out on send/recv operation" >&2; exit 1',
    "condor_submit": 'real "$@" >/dev/null; echo "ERROR: Failed to commit job submission into the queue." >&2; exit 1',
}
_IMPORTS = """\
import datetime

from airflow.sdk import DAG, literal, task

from airflow_provider_batch import BatchArrayOperator, BatchJobOperator, BatchJobSensor, JobTree
from tests.testbed.interrupted_operator import DawdlingOperator, ForgetfulOperator, InterruptedOperator
"""


class Source(str):
    """An argument that goes into the DAG file as code."""

    def __repr__(self):
        return str(self)


class Scenario:
    def __init__(self, airflow, site, name):
        self.airflow, self.site = airflow, site
        self.dag_id = f"{name}_{uuid.uuid4().hex[:6]}"
        self.directory = site.directory()
        self.tasks = {}
        self._lines = []
        self._connections = {}

    def __getitem__(self, name):
        return self.tasks[name]

    def __iter__(self):
        return iter(self.tasks.values())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Whatever went wrong, later tests find none of this scenario's tasks or jobs at work."""
        if (run := getattr(self, "run", None)) and run.state() in ("queued", "running"):
            run.mark_run("failed")
        self.open_gates()

    def connect(self, route, *, tools=None, fields=None, **extra):
        """A new connection. `tools` are shell scripts in place of the scheduler's commands; `real` is the command."""
        conn_id = f"{route}_{uuid.uuid4().hex[:6]}"
        if tools:
            directory = self.site.directory()
            for tool, script in tools.items():
                real = f'real() {{ PATH=${{PATH#*:}} {tool} "$@"; }}'
                (directory / tool).write_text(f"#!/bin/bash\n{real}\n{script}\n")
                (directory / tool).chmod(0o755)
            extra["login_setup"] = f"PATH={directory}:$PATH"
        kind, way = route.split("_")
        connection = self.site.connection(kind, ssh=way == "ssh", **{"work_dir": self.directory / "work"} | extra)
        self.airflow.add_connection(conn_id, **connection | (fields or {}))
        return conn_id

    def add(self, name, route, *, then="true", operator="BatchJobOperator", **arguments):
        """Unless `command` says otherwise, the job counts its start, waits at its gate, and runs `then`."""
        task = self.watch(name, route)
        if "conn_id" not in arguments:
            self._connections[route] = arguments["conn_id"] = self._connections.get(route) or self.connect(route)
        if "step" in arguments:
            operator = "InterruptedOperator"
        if operator != "BatchJobSensor":
            arguments.setdefault("command", f"{task.gate.command}; {then}")
        self.add_line(f"{operator}(task_id={name!r}, **{arguments!r})")
        return task

    def watch(self, name, route):
        """A task that the test adds with `add_line`."""
        task = self.tasks[name] = Task(self, name, route.split("_")[0], Gate(self.directory / name))
        return task

    def add_line(self, code):
        self._lines.append(f"    {code}\n")

    def install(self, **arguments):
        head = f"with DAG({self.dag_id!r}, **{ {'max_active_tasks': 1000, **arguments}!r}):\n"
        self.airflow.add_dag_source(self.dag_id, "".join([_IMPORTS, head, *self._lines]))

    def trigger(self):
        self.run = self.airflow.trigger(self.dag_id)

    def start(self, **arguments):
        self.install(**arguments)
        self.trigger()

    def open_gates(self):
        for task in self:
            task.gate.open()


@dataclass
class Task:
    scenario: Scenario
    name: str
    kind: str
    gate: Gate

    @property
    def key_prefix(self):
        return owner_prefix(None, Owner(self.scenario.dag_id, self.scenario.run.run_id, self.name))

    def live_jobs(self):
        """The ids of all its jobs that have not ended, held copies included, by the scheduler's own account."""
        return [job for job, key in self.scenario.site.live_keys(self.kind).items() if self.key_prefix in key]

    def wait(self, *states, try_number=None):
        """Wait for one of the states, by default any final one. Returns the state and the try."""
        task = self.scenario.run.wait_task(self.name, *states, try_number=try_number, timeout=PATIENCE)
        return task["state"], task["try_number"]

    def wait_until(self, condition, what):
        return wait_for(condition, PATIENCE, f"{self.name}: {what}", interval=0.5, details=self.log)

    def wait_logged(self, text, times=1):
        self.wait_until(lambda: self.log().count(text) >= times, f"{text!r} in the log")

    def wait_watched(self, starts=1):
        """Wait until the job has started, and a trigger or a waiting worker has seen it run. Returns its id."""
        self.wait_until(lambda: self.gate.starts >= starts and " is running" in self.log(), "its job to run")
        [job_id] = self.live_jobs()
        return job_id

    def wait_resubmitted(self):
        """Wait until the second try has deferred with a job. Before that, it may defer for the old one to go."""
        self.wait("deferred", try_number=2)
        self.wait_until(lambda: "Submitted" in self.log(2), "a new job")
        self.wait("deferred", try_number=2)

    def wait_gone(self):
        self.wait_until(lambda: not self.live_jobs(), "its jobs to be gone")

    def log(self, try_number=None):
        return self.scenario.run.log(self.name, try_number)

    def xcom(self, key="return_value"):
        return self.scenario.run.xcom(self.name, key)

    def clear(self):
        self.scenario.run.clear(self.name)

    def mark(self, state):
        self.scenario.run.mark(self.name, state)

    def assert_ends(self, state, *, tries=1, starts=1):
        """The task ends so, its jobs have counted this many starts, and none is left."""
        assert (*self.wait(), self.gate.starts) == (state, tries, starts), self.log()
        self.wait_gone()
