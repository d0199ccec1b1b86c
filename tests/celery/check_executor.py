"""A job, an array and a clear under CeleryExecutor, with Redis as the broker. `make test-celery` runs this file."""

import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.testbed.airflow import AIRFLOW, Airflow
from tests.testbed.scenario import Scenario
from tests.testbed.service import Service


@pytest.fixture(scope="module")
def tasks(site, tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("celery"), site.port + 19
    broker, worker = Service(directory, "redis"), Service(directory, "worker")
    settings = {
        "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
        "AIRFLOW__CELERY__BROKER_URL": f"redis://127.0.0.1:{port}/0",
        "AIRFLOW__CELERY__RESULT_BACKEND": f"redis://127.0.0.1:{port}/1",
    }
    with ExitStack() as stack:
        broker.start(Path(sys.executable).with_name("redis-server"), "--bind", "127.0.0.1", "--port", port)
        stack.callback(broker.stop)
        airflow = stack.enter_context(Airflow(site, settings))
        options = ("--skip-serve-logs", "--concurrency", 3, "--pid", directory / "celery.pid")
        worker.start(*AIRFLOW, "celery", "worker", *options, env=airflow.environment)
        stack.callback(worker.stop)
        scenario = stack.enter_context(Scenario(airflow, site, "celery"))
        scenario.add("job", "slurm_ssh", then="echo 7 > $BATCH_RESULT").gate.open()
        doubling = {"operator": "BatchArrayOperator", "items": [1, 2, 3]}
        scenario.add("array", "htcondor_here", then="echo $((2 * BATCH_ITEM)) > $BATCH_RESULT", **doubling).gate.open()
        scenario.add("cleared", "slurm_ssh")
        scenario.start()
        yield scenario
        assert "execute_workload" in worker.log(), "the tasks did not run in Celery's worker"


def test_job_returns_its_result(tasks):
    tasks["job"].assert_ends("success")
    assert tasks["job"].xcom() == 7


def test_array_returns_the_results_of_its_items(tasks):
    tasks["array"].assert_ends("success", starts=3)
    assert tasks["array"].xcom() == [2, 4, 6]


def test_clear_cancels_the_job_and_runs_a_new_one(tasks):
    task = tasks["cleared"]
    first = task.wait_watched()
    task.clear()
    task.wait_resubmitted()
    assert task.wait_watched(starts=2) != first
    task.gate.open()
    task.assert_ends("success", tries=2, starts=2)
