"""Crashes while submitting, faults of single jobs, and what the next try makes of them."""

import pytest

from tests.testbed.interrupted_operator import STEPS
from tests.testbed.scenario import LOSING_REPLIES, PATIENCE, Scenario
from tests.testbed.waiting import wait_for

KILLS = [
    (step, f"{kind}_{'ssh' if (number + shift) % 2 else 'here'}")
    for number, step in enumerate(STEPS)
    for shift, kind in enumerate(("slurm", "htcondor"))
]
LOST_REPLIES = ["slurm_ssh", "htcondor_here"]
ONE_OF_EACH = ["slurm_here", "htcondor_ssh"]
CROWD = ["crowd_1", "crowd_2", "crowd_3"]
NEEDS_300M = "python3 -c 'import time; data = b\"x\" * 300 * 2**20; time.sleep(6)'"


@pytest.fixture(scope="module")
def tasks(airflow, site):
    with Scenario(airflow, site, "retries") as scenario:
        waiting = [scenario.add("requeued", "slurm_ssh"), scenario.add("evicted", "htcondor_here")]
        waiting += [scenario.add(f"cancelled_{route}", route, retries=1) for route in ONE_OF_EACH]
        waiting.append(scenario.add("forgotten", "slurm_here", retries=1))
        crowd = [scenario.add(name, "slurm_ssh", options={"qos": "two_jobs"}) for name in CROWD]
        waiting += crowd
        scenario.add("escalated", "slurm_ssh", then=NEEDS_300M, memory="100M", escalate={"memory": 5}, retries=1)
        for step, route in KILLS:
            scenario.add(f"{step}_{route}", route, step=step, retries=1, then='echo 7 > "$BATCH_RESULT"')
        for route in LOST_REPLIES:
            scenario.add(f"lost_reply_{route}", route, conn_id=scenario.connect(route, tools=LOSING_REPLIES))
        changing = {"TRY": "{{ ti.try_number }}"}
        then = 'echo $TRY > "$BATCH_RESULT"'
        waiting.append(
            scenario.add("changed", "htcondor_ssh", step="after_release", env=changing, then=then, retries=1)
        )
        waiting.append(scenario.add("api_down_on_last_try", "slurm_here", step="after_release", raises=True))
        scenario.add("api_down", "htcondor_here", step="after_release", raises=True, retries=1)
        for task in scenario:
            if task not in waiting:
                task.gate.open()
        scenario.start()

        job_id = scenario["requeued"].wait_watched()
        site.user("scontrol", "requeue", job_id)
        scenario["requeued"].wait_logged("is queued again")
        # Not `now`: Slurm fails a job that it starts within the second of its requeue.
        site.user("scontrol", "update", f"JobId={job_id}", "StartTime=now+3")
        site.user("condor_vacate_job", "-fast", scenario["evicted"].wait_watched())
        site.user("scancel", scenario["cancelled_slurm_here"].wait_watched())
        site.user("condor_rm", "-reason", "maintenance", scenario["cancelled_htcondor_ssh"].wait_watched())
        scenario["forgotten"].wait_watched()
        airflow.sql("DELETE FROM task_state_store WHERE dag_id = %s AND task_id = 'forgotten'", scenario.dag_id)
        scenario["forgotten"].gate.open()
        turned_away = wait_for(lambda: [task for task in crowd if "queue is full" in task.log()], PATIENCE)[0]
        turned_away.wait("deferred")
        for task in crowd:
            task.gate.open()
        for name in ("requeued", "cancelled_slurm_here", "cancelled_htcondor_ssh"):
            scenario[name].wait_until(lambda name=name: scenario[name].gate.starts == 2, "a second start")
            scenario[name].gate.open()
        evicted = scenario["evicted"]
        evicted.wait_until(lambda: site.user("condor_reschedule") and evicted.gate.starts == 2, "a second start")
        evicted.gate.open()
        yield scenario


def test_changed_spec_cancels_the_old_job_and_starts_anew(tasks):
    task = tasks["changed"]
    task.wait_resubmitted()
    assert task.live_jobs() == [task.xcom("job")["job_id"]]
    assert "from an earlier try, is gone" in task.log()
    task.gate.open()
    assert (*task.wait(), task.xcom()) == ("success", 2, 2)


@pytest.mark.parametrize(("step", "route"), KILLS)
def test_job_runs_once_wherever_its_task_is_killed(tasks, step, route):
    task = tasks[f"{step}_{route}"]
    task.assert_ends("success", tries=2, starts=1)
    assert task.xcom() == 7
    assert ("Adopting job" in task.log()) == (step not in ("before_submit", "after_submit"))


@pytest.mark.parametrize("route", LOST_REPLIES)
def test_job_runs_once_when_the_reply_to_its_submit_is_lost(tasks, route):
    tasks[f"lost_reply_{route}"].assert_ends("success", tries=1, starts=1)


def test_unforeseen_error_leaves_the_job_to_the_next_try(tasks):
    tasks["api_down"].assert_ends("success", tries=2, starts=1)


def test_unforeseen_error_on_the_last_try_cancels_the_job(tasks):
    task = tasks["api_down_on_last_try"]
    assert task.wait() == ("failed", 1)
    assert "Submitted Slurm job" in task.log()
    task.wait_gone()


def test_entry_that_is_deleted_from_the_state_store_while_the_job_runs_is_not_missed(tasks):
    tasks["forgotten"].assert_ends("success", tries=1, starts=1)


@pytest.mark.parametrize("name", ["requeued", "evicted"])
def test_job_that_the_scheduler_starts_again_is_waited_for(tasks, name):
    tasks[name].assert_ends("success", tries=1, starts=2)


@pytest.mark.parametrize("route", ONE_OF_EACH)
def test_outside_cancel_fails_the_try_and_the_next_runs_a_new_job(tasks, route):
    task = tasks[f"cancelled_{route}"]
    task.assert_ends("success", tries=2, starts=2)
    assert "JobCancelled" in task.log(1)
    assert "was cancelled from outside" in task.log(1)


def test_full_queue_is_waited_out_deferred_without_a_retry(tasks):
    for name in CROWD:
        tasks[name].assert_ends("success", tries=1, starts=1)
    assert any("QOSMaxSubmitJobPerUserLimit" in tasks[name].log() for name in CROWD)


def test_memory_kill_is_retried_with_more_memory(tasks):
    task = tasks["escalated"]
    task.assert_ends("success", tries=2, starts=2)
    assert "ran out of memory" in task.log(1)
    assert "so this one asks for 500M" in task.log(2)
