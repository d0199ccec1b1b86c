"""`airflow batch reap` and `clean` against Airflow's own database."""

import json
import uuid

import pytest

from airflow_provider_batch._model.key import deployment_prefix
from tests.testbed.scenario import Scenario
from tests.testbed.waiting import wait_for

HOOK_TASK = """\
from airflow.sdk import task
    from airflow_provider_batch import BatchHook, JobSpec
    task(lambda: BatchHook({conn_id!r}).submit(JobSpec(command={command!r})), task_id="hook")()"""


@pytest.fixture(scope="module")
def tasks(airflow, site):
    with Scenario(airflow, site, "reap") as scenario:
        scenario.deployment = uuid.uuid4().hex[:8]
        scenario.conn_id = ours = scenario.connect("slurm_here", deployment=scenario.deployment)
        theirs = scenario.connect("slurm_here", deployment=f"{scenario.deployment}-other")
        killed = scenario.add("killed", "slurm_here", conn_id=ours, step="after_release")
        scenario.add("live", "slurm_here", conn_id=ours)
        scenario.add("foreign", "slurm_here", conn_id=theirs, step="after_release")
        scenario.add_line(HOOK_TASK.format(conn_id=ours, command=killed.gate.command))
        scenario.start()
        assert (scenario["killed"].wait(), scenario["foreign"].wait()) == (("failed", 1), ("failed", 1))
        scenario["live"].wait("deferred")
        scenario.run.wait_task("hook", "success")
        yield scenario


def live_jobs(tasks):
    prefix = deployment_prefix(tasks.deployment).removesuffix(":")  # the other deployment's too
    return {job for job, key in tasks.site.live_keys("slurm").items() if prefix in key}


def reap(tasks, *options):
    return json.loads(tasks.airflow.cli("batch", "reap", "--conn-id", tasks.conn_id, "-o", "json", *options).stdout)


def test_reap_cancels_the_job_of_a_task_killed_on_its_last_try_and_no_other(tasks):
    before = live_jobs(tasks)
    assert len(before) == 4
    assert reap(tasks, "--cancel") == []  # all are young

    [listed] = reap(tasks, "--older-than", "0s")
    assert (listed["dag_id"], listed["run_id"], listed["task_id"]) == (tasks.dag_id, tasks.run.run_id, "killed")
    assert listed["why"] == "its task has ended as failed"
    assert live_jobs(tasks) == before

    [cancelled] = reap(tasks, "--older-than", "0s", "--cancel")
    assert (cancelled["job_id"], cancelled["result"]) == (listed["job_id"], "cancelled")
    wait_for(lambda: listed["job_id"] not in live_jobs(tasks), what="the orphan to go")
    assert live_jobs(tasks) == before - {listed["job_id"]}


def test_clean_keeps_the_directories_of_an_unfinished_run(tasks):
    said = tasks.airflow.cli("batch", "clean", "--conn-id", tasks.conn_id, "--older-than", "0s", "-o", "json")
    assert json.loads(said.stdout) == []
    assert "Kept 1: its DAG run is unfinished" in said.stderr


def test_reap_finds_the_job_of_a_task_marked_while_no_triggerer_runs(tasks, airflow):
    airflow.triggerer.kill()
    tasks["live"].mark("success")
    rows = [row for row in reap(tasks, "--older-than", "0s", "--cancel") if row["task_id"] != "killed"]
    assert [(row["task_id"], row["why"]) for row in rows] == [("live", "its task has ended as success")]
    wait_for(lambda: rows[0]["job_id"] not in live_jobs(tasks), what="the orphan to go")
