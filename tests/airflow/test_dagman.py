"""HTCondorDagOperator in a real Airflow. The nodes count their own runs."""

import shutil
from pathlib import Path

from tests.fake.usage import recorded
from tests.testbed.dagman import Flow
from tests.testbed.scenario import PATIENCE, Scenario, Task

EXAMPLES = Path(__file__).parents[2] / "example_dags"


def clear_once_the_run_has_ended(task):
    """A clear in the moment in which the scheduler ends the run would leave the task unscheduled."""
    task.scenario.run.wait(timeout=PATIENCE)
    task.clear()


def test_retry_and_clear_after_failure_resume_and_clear_after_success_runs_everything(airflow, site, tmp_path):
    flow = Flow(site, "abc", "PARENT a CHILD b\nPARENT b CHILD c\n", fail="bc")
    shutil.copy(EXAMPLES / "dagman.py", tmp_path)
    shutil.copytree(EXAMPLES / "jobs", tmp_path / "jobs")
    with Scenario(airflow, site, "dagman") as scenario:
        conn_id = scenario.connect("htcondor_ssh")
        arguments = {"conn_id": conn_id, "dag_file": str(flow.path), "retries": 1, "retry_delay": 1}
        scenario.add_line("from airflow_provider_batch import HTCondorDagOperator")
        scenario.add_line(f"HTCondorDagOperator(task_id='flow', **{arguments!r})")
        scenario.start()
        airflow.add_dags(tmp_path)
        example = airflow.trigger("batch_dagman", {"conn_id": conn_id})
        task = Task(scenario, "flow", "htcondor", gate=None)

        assert (task.wait("failed", try_number=2), flow.runs) == (("failed", 2), [1, 2, 1])
        assert "(node b) failed with exit code 3" in task.log(1)
        assert "b has no input" in task.log(1)
        assert "2 of 3 nodes done, 1 failed" in task.log(2)

        clear_once_the_run_has_ended(task)
        assert (task.wait(try_number=3), flow.runs) == (("success", 3), [1, 2, 2])
        clear_once_the_run_has_ended(task)
        assert (task.wait(try_number=4), flow.runs) == (("success", 4), [2, 3, 3])
        assert flow.in_queue() == []
        used = {row["task_id"]: row for row in recorded(scenario.directory / "work", "htcondor")}
        assert (used["flow"]["jobs"], used["flow"]["failed"]) == (sum(flow.runs), 2)

        example.wait(timeout=PATIENCE)
        assert example.state() == "success", example.describe()
        assert "4 of 4 nodes done" in example.log("diamond")
