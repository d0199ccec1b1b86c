"""Every way in which a task stops wanting its job."""

from datetime import timedelta

import pytest

from tests.testbed.scenario import Scenario
from tests.testbed.waiting import wait_for

CLEARED = {"cleared_slurm": "slurm_ssh", "cleared_htcondor": "htcondor_here", "cleared_in_worker": "htcondor_ssh"}
MARKED = {
    "failed_in_worker": "slurm_ssh",
    "failed_slurm": "slurm_here",
    "failed_htcondor": "htcondor_ssh",
    "success_slurm": "slurm_ssh",
    "success_htcondor": "htcondor_here",
}
TIMED_OUT = {"late_slurm": "slurm_ssh", "late_htcondor": "htcondor_here", "late_in_worker": "slurm_here"}
CLEARED_LATE = ["cleared_late", "cleared_late_and_dies"]
ONE_OF_EACH = ["slurm_here", "htcondor_ssh"]
TIME_LIMIT = timedelta(seconds=30)


@pytest.fixture(scope="module")
def tasks(airflow, site):
    with Scenario(airflow, site, "stopping") as scenario:
        for name, route in TIMED_OUT.items():
            limited = {"operator": "DawdlingOperator", "execution_timeout": TIME_LIMIT, "priority_weight": 2}
            scenario.add(name, route, deferrable="worker" not in name, **limited)
        for name, route in (CLEARED | MARKED).items():
            scenario.add(name, route, deferrable="worker" not in name)
        stalls = {name: scenario.directory / f"{name}.stalled" for name in ("marked_early", "cleared_early")}
        scenario.add("marked_early", "slurm_here", step="before_deferral", stall=str(stalls["marked_early"]))
        scenario.add("cleared_early", "htcondor_here", step="after_release", stall=str(stalls["cleared_early"]))
        late_stalls = {name: scenario.directory / f"{name}.stalled" for name in CLEARED_LATE}
        for name, stall in late_stalls.items():
            scenario.add(name, "slurm_here", step="after_outcome", stall=str(stall), dies="dies" in name).gate.open()
        scenario.start()

        for name, stall in stalls.items():
            task = scenario[name]
            task.wait_until(lambda task=task, stall=stall: stall.exists() and task.gate.starts, "the stall")
            task.mark("failed") if name == "marked_early" else task.clear()
            stall.unlink()
        scenario.first_jobs = {name: scenario[name].wait_watched() for name in CLEARED | MARKED}
        for name in MARKED:
            scenario[name].mark(name.split("_")[0])
            if "worker" in name:  # Airflow leaves it 5 s to cancel, which it must not have to share
                scenario[name].wait_gone()
        for name in CLEARED:
            scenario[name].clear()
        for name, stall in late_stalls.items():
            scenario[name].wait_until(stall.exists, "the stall")
            scenario[name].clear()
            stall.unlink()
        yield scenario


@pytest.fixture(scope="module")
def runs(airflow, site):
    with Scenario(airflow, site, "failed_run") as failed, Scenario(airflow, site, "late_run") as late:
        for route in ONE_OF_EACH:
            failed.add(route, route)
            late.add(route, route)
        failed.start()
        late.start(dagrun_timeout=timedelta(hours=1))
        for task in (*failed, *late):
            task.wait_watched()
        failed.run.mark_run("failed")
        # In place of waiting for an hour.
        airflow.sql("UPDATE dag_run SET start_date = start_date - interval '1 hour' WHERE dag_id = %s", late.dag_id)
        yield {"marked_failed": failed, "dagrun_timeout": late}


@pytest.mark.parametrize("route", ONE_OF_EACH)
@pytest.mark.parametrize(("ending", "state"), [("marked_failed", "failed"), ("dagrun_timeout", "skipped")])
def test_end_of_the_run_cancels_its_jobs(tasks, runs, ending, state, route):
    runs[ending][route].assert_ends(state)


@pytest.mark.parametrize("name", MARKED)
def test_marking_a_task_cancels_its_job(tasks, name):
    tasks[name].assert_ends(name.split("_")[0])


def test_marking_a_task_just_before_it_defers_cancels_its_job(tasks):
    tasks["marked_early"].assert_ends("failed")


@pytest.mark.parametrize("name", [*CLEARED, "cleared_early"])
def test_clear_replaces_the_job_with_exactly_one_new_one(tasks, name):
    task = tasks[name]
    assert task.wait_watched(starts=2) != tasks.first_jobs.get(name)
    assert task.gate.starts == 2


def test_job_after_a_clear_runs_to_its_end(tasks):
    cleared = [tasks[name] for name in (*CLEARED, "cleared_early")]
    wait_for(lambda: all(task.gate.starts >= 2 for task in cleared), timeout=240, what="the new jobs")
    for task in cleared:
        task.gate.open()
    for task in cleared:
        task.assert_ends("success", tries=2, starts=2)


@pytest.mark.parametrize("name", TIMED_OUT)
def test_execution_timeout_cancels_the_job_and_says_so(tasks, name):
    task = tasks[name]
    assert task.wait() == ("failed", 1)
    task.wait_gone()
    job = task.xcom("job")
    assert (job["state"], job["reason"]) == ("cancelled", "its task timed out")
    assert f"job {job['job_id']}: its task timed out" in task.log()
    assert "AirflowTaskTimeout" in task.log()


@pytest.mark.parametrize("name", CLEARED_LATE)
def test_clear_after_the_trigger_has_fired_runs_a_new_job(tasks, name):
    """Airflow hands the next try the event of the cleared one or, if that ends badly, leaves max_tries as it was."""
    tasks[name].assert_ends("success", tries=2, starts=2)
