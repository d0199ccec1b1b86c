"""Full and purged storage, odd results and a slow scheduler, on a real Airflow. All tasks run at once."""

import json

import pytest

from tests.testbed.backend import Gate
from tests.testbed.scenario import Scenario, Task

DEEPEST = "[" * 200 + "]" * 200
RETURNS_ITS_ITEM = 'printf %s "$BATCH_ITEM" > "$BATCH_RESULT"'


def add_tree(scenario, name, route, conn_id):
    task = scenario.tasks[name] = Task(scenario, f"{name}.finish", route.split("_")[0], Gate(scenario.directory / name))
    scenario.add_line(f"JobTree({name!r}, command={task.gate.command!r}, waves=0, conn_id={conn_id!r})")


@pytest.fixture(scope="module")
def tasks(airflow, site):
    with Scenario(airflow, site, "bad_days") as scenario, site.small_disk() as disk:
        scenario.disk = disk
        array = {"operator": "BatchArrayOperator", "items": [1, 2]}

        def own_work_dir(name, route):
            return scenario.connect(route, work_dir=scenario.directory / f"{name}-work")

        scenario.add("full_array", "slurm_ssh", conn_id=scenario.connect("slurm_ssh", work_dir=disk.path), **array)
        add_tree(scenario, "full_tree", "htcondor_ssh", scenario.connect("htcondor_ssh", work_dir=disk.path))
        add_tree(scenario, "purged", "slurm_here", own_work_dir("purged", "slurm_here"))
        scenario.add("damaged", "htcondor_here", conn_id=own_work_dir("damaged", "htcondor_here"), **array)

        slow = f"touch {scenario.directory}/asked; until [ -e {scenario.directory}/answer ]; do sleep 0.2; done"
        answered = f"touch {scenario.directory}/answered"
        slow_site = scenario.connect("slurm_here", tools={"sbatch": f'{slow}; real "$@"; {answered}'})
        scenario.add("slow", "slurm_here", conn_id=slow_site, **array)

        results = {"operator": "BatchArrayOperator", "command": RETURNS_ITS_ITEM}
        scenario.add(
            "odd", "slurm_here", items=['"a\\u0000"', "1", '{"__classname__": 1}', "[" * 975 + "]" * 975], **results
        )
        scenario.add("extreme", "slurm_here", items=[DEEPEST, str(2**64 - 1), str(-(2**63))], memory="50M", **results)
        scenario.add_line('BatchJobOperator(task_id="forgot", command="true", partition="main", deferrable=False)')
        scenario.start()
        yield scenario


def wait_running(task, starts=1):
    task.wait_until(lambda: task.gate.starts >= starts and "Submitted" in task.log(), "its jobs to run")


def test_jobs_of_a_slow_submit_are_cancelled_once_it_returns(tasks):
    task = tasks["slow"]
    task.wait_until((tasks.directory / "asked").exists, "sbatch")
    task.mark("failed")
    task.wait_logged("Cancelling the task's jobs")
    (tasks.directory / "answer").touch()
    task.wait_until((tasks.directory / "answered").exists, "sbatch to answer")
    task.assert_ends("failed", starts=0)


def test_marked_tasks_are_stopped_on_a_full_disk(tasks):
    on_the_disk = [tasks["full_array"], tasks["full_tree"]]
    for task in on_the_disk:
        wait_running(task)
    tasks.disk.fill()
    for task in on_the_disk:
        task.mark("failed")
        task.wait_gone()
    tasks.disk.free()


def test_marked_tree_is_stopped_though_its_directory_is_gone(tasks):
    wait_running(task := tasks["purged"])
    (tasks.directory / "purged-work").rename(tasks.directory / "taken")
    task.mark("failed")
    task.assert_ends("failed")


def test_damaged_journal_fails_the_try_by_name_and_a_clear_replaces_its_jobs(tasks, airflow):
    wait_running(task := tasks["damaged"], starts=2)
    old = set(task.live_jobs())
    [entry] = tasks.directory.glob("damaged-work/trees/*/journal/2")
    entry.write_text("")
    airflow.triggerer.stop()
    airflow.start_triggerer()
    assert task.wait() == ("failed", 1)
    assert f"{entry} is damaged" in task.log()
    assert set(task.live_jobs()) == old

    task.clear()
    task.wait_until(lambda: task.gate.starts > 2, "a new job")
    assert old.isdisjoint(task.live_jobs())
    task.gate.open()
    task.assert_ends("success", tries=2, starts=4)


def test_odd_results_fail_their_own_items(tasks):
    assert tasks["odd"].wait() == ("failed", 1)
    report = tasks["odd"].log()
    assert all(part in report for part in ("3 of 4 items failed", "NUL", "__classname__", "200 levels deep")), report


def test_results_at_the_limits_reach_the_xcom_and_usage_is_totalled(tasks):
    assert tasks["extreme"].wait() == ("success", 1), tasks["extreme"].log()
    query = "SELECT value FROM xcom WHERE dag_id = %s AND task_id = 'extreme' AND key = 'return_value'"
    assert tasks.airflow.sql(query, tasks.dag_id)[0][0] == [json.loads(DEEPEST), 2**64 - 1, -(2**63)]
    job = tasks["extreme"].xcom("job")
    assert (job["requested"]["memory"], job["usage"]["cpu_time"] > 0) == (50, True)


def test_forgotten_conn_id_is_named(tasks):
    tasks.run.wait_task("forgot")
    assert "No conn_id was given, so the job runs on this Airflow worker" in tasks.run.log("forgot")
