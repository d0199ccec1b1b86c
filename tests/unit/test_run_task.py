"""What DAG authors get wrong with the helpers for their tests. The manual's examples show the rest."""

import os

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_batch import BatchHook, BatchJobOperator, InvalidInput, JobSpec
from airflow_provider_batch.testing import fake_cluster, run_task
from tests.testbed.waiting import is_gone, wait_for


def test_task_without_a_dag_runs_and_a_futile_retry_is_not_made():
    with fake_cluster() as cluster:
        assert run_task(BatchJobOperator(task_id="a", command="echo {{ n }} > $BATCH_RESULT"), n=5) == 5
        with pytest.raises(AirflowFailException, match="exit code 3"):
            run_task(BatchJobOperator(task_id="b", command="exit 3", exit_codes={3: "fail"}, retries=2))
        assert len(cluster.jobs) == 2


def test_mistakes_are_named():
    with DAG("dag"):
        first = BatchJobOperator(task_id="first", command="true")
        second = BatchJobOperator(task_id="second", command=["echo", first.output])
        mapped = BatchJobOperator.partial(task_id="mapped").expand(command=["true"])
    with fake_cluster() as cluster:
        with pytest.raises(InvalidInput, match=r"upstream=\{'first'"):
            run_task(second)
        with pytest.raises(InvalidInput, match=r"use dag\.test"):
            run_task(mapped)
        with pytest.raises(InvalidInput, match="Did you mean 'out_of_memory'"):
            cluster.fail_next("out of memory")
        with pytest.raises(RuntimeError, match="in use already"), fake_cluster("other"):
            pass


def test_nothing_outlives_the_block(tmp_path):
    file = tmp_path / "pid"
    with fake_cluster("hpc"):
        handle = BatchHook("hpc").submit(JobSpec(command=f"echo $$ > {file}.new; mv {file}.new {file}; sleep 300"))
        wait_for(file.exists)
    wait_for(lambda: is_gone(int(file.read_text())))
    assert not os.path.exists(handle["directory"])
    assert "AIRFLOW_CONN_HPC" not in os.environ
