"""What the workloads share: one site and one Airflow, each started when it is first needed."""

import json
import os
import shutil
import sys
from functools import cached_property
from pathlib import Path

from benchmarks import peers
from tests.testbed import machine
from tests.testbed.airflow import Airflow
from tests.testbed.site import Site

HERE = Path(__file__).parent
PROJECT = HERE.parent
# The testbed's Airflow is tuned for quick tests. These are Airflow's defaults again; `parallelism` stays at 8.
AIRFLOW_SETTINGS = {
    "AIRFLOW__TRIGGERER__JOB_HEARTBEAT_SEC": "5",
    "AIRFLOW__TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "30",
    "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "5",
    "AIRFLOW__METRICS__STATSD_ON": "False",
    "AIRFLOW__TRIGGERER__CAPACITY": "1001",  # the default, and one for the probe
    "AIRFLOW__BATCH__TRIGGERER_GC_FREEZE": "True",  # ours, and off by default
}


class Bench:
    def __init__(self, undo):
        self._undo = undo

    @cached_property
    def site(self):
        return self._undo.enter_context(Site())

    @cached_property
    def airflow(self):
        path = os.pathsep.join(map(str, (PROJECT, HERE / "triggers", peers.beside_airflow(self.site, "ssh"))))
        airflow = self._undo.enter_context(Airflow(self.site, {**AIRFLOW_SETTINGS, "PYTHONPATH": path}))
        airflow.add_dags(HERE / "dags")
        # The first task, and a triggerer's first look at a connection, each cost Airflow several seconds.
        airflow.add_connection("bench", **self.connection("slurm", self.site.directory()))
        expect(airflow.trigger("ours_array", {"indexes": [0], "script": "/dev/null"}).wait(), "success")
        return airflow

    def connection(self, kind, directory, *, ssh=True):
        """With default settings. A key file of its own keeps it from using the login of an earlier trial."""
        key = shutil.copy(self.site.ssh.key, directory)
        own_key = {"key_file": key} if ssh else {}
        connection = self.site.connection(kind, ssh=ssh, work_dir=directory / "work", **own_key)
        del connection["extra"]["poll_interval"]
        return connection

    def run_dag(self, dag_id, **conf):
        """The run, once it has succeeded."""
        run = self.airflow.trigger(dag_id, conf)
        if run.wait(timeout=1200) != "success":
            raise RuntimeError(run.describe())
        return run

    def over_ssh(self, command):
        login = self.site.ssh
        options = ["-i", login.key, "-p", login.port, "-o", f"UserKnownHostsFile={login.known_hosts}"]
        return machine.run("ssh", "-o", "BatchMode=yes", *options, f"{login.user}@{login.host}", command)


def run_program(name, *arguments, connection=None, timeout=1800):
    """The figures of a module of `programs`, which finds the connection under the id "bench"."""
    env = {**os.environ, "AIRFLOW_CONN_BENCH": json.dumps(connection or {})}
    argv = [sys.executable, "-m", f"benchmarks.programs.{name}", *arguments]
    return json.loads(machine.run(*argv, env=env, cwd=PROJECT, timeout=timeout).stdout.splitlines()[-1])


def run_array(directory, connection, items, **arguments):
    """The figures and the results of an array's task, which has a process of its own and no Airflow around it."""
    (directory / "task.json").write_text(json.dumps({"items": list(items), **arguments}))
    figures = run_program("array_task", directory, connection=connection, timeout=1800 + len(items) / 100)
    return figures, json.loads((directory / "results.json").read_text())


def expect(actual, expected):
    """A trial with a wrong result has no figures."""
    if actual != expected:
        raise RuntimeError(f"The result is {actual!r}, and should be {expected!r}")
