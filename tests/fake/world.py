"""The product between a fake Airflow and fake clusters. The same seed gives the same course of events."""

import contextlib
import gc
import json
import math
import random
import secrets

import pytest
from airflow.sdk import DAG, BaseHook, Connection
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from airflow.sdk.execution_time.xcom import XCom

import airflow_provider_batch.hooks.batch
import airflow_provider_batch.triggers.batch
import airflow_provider_batch.triggers.tree
from airflow_provider_batch import _schedulers, _transport
from airflow_provider_batch.testing._cluster import FakeCluster
from airflow_provider_batch.testing._scheduler import FakeScheduler
from tests.fake.calls import Calls
from tests.fake.clock import Clock, Process
from tests.fake.dag_run import DagRun
from tests.fake.disk import Disk
from tests.fake.scripted_pilots import NodesWithPilots
from tests.fake.transport import FakeTransport
from tests.fake.triggerer import Triggerer

CONN_ID = "fake"
HOST = "one.invalid"
HOUR = 3600


def dag_of(operator, **arguments):
    """A DAG of one operator or one ``JobTree``."""
    with DAG("dag") as dag:
        operator(**{"group_id" if hasattr(operator, "child_id") else "task_id": "task"}, conn_id=CONN_ID, **arguments)
    return dag


class World(contextlib.ExitStack):
    """Edit ``host`` and ``extra`` to edit the connection. Each host is a cluster of its own."""

    def __init__(self, directory, seed=0):
        super().__init__()
        self.directory, self._seed = directory, seed
        self.work_dir = directory / HOST / "work"
        self.host, self.extra = HOST, {"work_dir": str(self.work_dir)}
        self.clock = Clock()
        self.calls = Calls(self.clock)
        self.disk = Disk()
        self.nodes = NodesWithPilots(self.clock, self.disk)
        self.cluster = FakeCluster(self.nodes)
        self.clusters = {HOST: self.cluster}
        self.runs = {}

    def __enter__(self):
        patch = self.enter_context(pytest.MonkeyPatch.context())
        self.clock.install(patch, airflow_provider_batch.__name__)
        self._take_out_chance(patch)
        patch.setattr(_transport, "connect", self._transport)
        patch.setattr(_schedulers, "connect", self._scheduler)
        patch.setattr(BaseHook, "get_connection", self._connection)
        patch.setattr(RuntimeTaskInstance, "get_task_states", self._task_states)
        patch.setattr(XCom, "get_one", lambda *, key, **whose: self._row(**whose).xcoms.get(key))
        patch.setattr(XCom, "set", lambda key, value, **whose: self._row(**whose).ti.xcom_push(key, value))
        self.triggerer = Triggerer(self.clock)
        self.callback(self._end_processes)
        return self

    def start(self, dag):
        run_id = f"run-{len(self.runs)}"
        run = self.runs[run_id] = DagRun(dag, run_id, self.clock, self.calls, self.triggerer)
        return run

    def wait(self, condition, seconds=6 * HOUR):
        assert self.clock.run(seconds, condition), f"Still waiting after {seconds} s"

    def finish(self, run):
        """Return the run's last task once it has ended."""
        self.wait(lambda: run.has_ended)
        return run.last

    def call(self, function, *arguments, **keywords):
        """For the hook, whose methods wait."""
        process = Process(self.clock, "caller", lambda: function(*arguments, **keywords))
        self.wait(process.answer.done)
        return process.answer.result()

    def _take_out_chance(self, patch):
        self.callback(random.setstate, random.getstate())
        random.seed(self._seed)
        tokens = random.Random(self._seed)
        patch.setattr(secrets, "token_hex", lambda size: tokens.randbytes(size).hex())
        # What is cached by weak references lasts until a collection, so those come at set times.
        self.callback(gc.enable)
        gc.disable()
        self._collect()

    def _collect(self):
        gc.collect(0)
        self.clock.after(60, self._collect)

    def _end_processes(self):
        self.triggerer.downtime = math.inf
        while self.clock.processes:
            for process in self.clock.processes:
                process.kill()
            self.clock.run(0.1)

    def _transport(self, settings):
        home, seen_as = self.directory / settings.host, self.directory / HOST
        return FakeTransport(settings.host, home, seen_as, self.calls.around, self.disk)

    def _scheduler(self, settings, transport):
        cluster = self.clusters.setdefault(settings.host, FakeCluster(self.nodes))
        return FakeScheduler(settings, transport, cluster, self.calls.around)

    def _connection(self, conn_id):
        return Connection(conn_id=conn_id, conn_type="slurm", host=self.host, extra=json.dumps(self.extra))

    def _task_states(self, dag_id, map_index=None, task_ids=(), run_ids=()):
        return self.runs[run_ids[0]].task_states(map_index, task_ids)

    def _row(self, run_id, task_id, map_index=-1, **_):
        return self.runs[run_id].row(task_id, map_index)
