"""A DAG file is edited between two tries of its tasks."""

import pytest

from tests.testbed.scenario import Scenario

# The first try fails with its job running, once the test has made the file `edited`.
FUNCTION = """\
from airflow.sdk import task
    from tests.testbed.waiting import wait_for

    def fail_after_the_edit(**_):
        import os
        wait_for(lambda: os.path.exists({edited!r}), timeout=300)
        raise ConnectionError("Airflow's API does not answer")

    def before(context):
        if context["ti"].try_number == 1:
            context["task"].defer = fail_after_the_edit

    @task.batch(task_id="function", conn_id={conn_id!r}, pre_execute=before, retries=1)
    def function(command):
        import subprocess
        return subprocess.call(["bash", "-c", command]) + 7

    function({command!r})"""


@pytest.fixture(scope="module")
def tasks(airflow, site):
    with Scenario(airflow, site, "edited") as scenario:
        conn_id, edited = scenario.connect("slurm_here"), scenario.directory / "edited"
        scenario.add_line("from airflow_provider_batch import BatchArrayOperator")
        cleared = [
            scenario.add("job", "slurm_here", conn_id=conn_id),
            scenario.add("array", "slurm_here", conn_id=conn_id, operator="BatchArrayOperator", items=[1]),
        ]
        scenario.open_gates()
        function = scenario.watch("function", "slurm_here")
        scenario.add_line(FUNCTION.format(conn_id=conn_id, edited=str(edited), command=function.gate.command))
        scenario.start(default_args={"retries": 3})
        function.gate.wait_started()
        assert [task.wait() for task in cleared] == [("success", 1)] * 2

        source = (airflow.dags_folder / f"{scenario.dag_id}.py").read_text()
        airflow.add_dag_source(scenario.dag_id, "# A new line\n" + source.replace("'retries': 3", "'retries': 2"))
        edited.touch()
        for task in cleared:
            task.clear()
        yield scenario


def test_retry_adopts_the_job_of_a_function_that_has_only_moved_in_its_file(tasks):
    task = tasks["function"]
    task.wait("deferred", try_number=2)
    task.gate.open()
    task.assert_ends("success", tries=2, starts=1)
    assert task.xcom() == 7
    assert "Adopting job" in task.log()


@pytest.mark.parametrize("name", ["job", "array"])
def test_clear_runs_anew_though_fewer_retries_leave_max_tries_as_it_was(tasks, name):
    assert tasks.run.task(name)["max_tries"] == 3
    tasks[name].assert_ends("success", tries=2, starts=2)
