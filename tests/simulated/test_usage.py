"""Every ended attempt is on the usage record. ``test_crash_points`` shows that it is there once."""

from dataclasses import replace
from datetime import timedelta

import pytest

from airflow_provider_batch import BatchHook
from airflow_provider_batch._model.status import Cause, State
from tests.fake.audit import broken_promises
from tests.fake.scripted_nodes import Script
from tests.fake.usage import miscounts, recorded
from tests.fake.world import CONN_ID, HOUR
from tests.simulated.cases import ARRAY, JOB, OUT_OF_TIME, SAVES, TREE, chained, in_pilots

ENDLESS = Script(seconds=5 * HOUR)


def run_a_for(world, seconds):
    world.wait(lambda: "a" in world.nodes.starts)
    world.clock.run(seconds)


def test_hours_are_those_of_all_cpus_and_gpus_and_a_failed_attempt_has_them_too(world):
    world.nodes.scripts["a"] = iter([Script(seconds=HOUR / 2, exit_code=1), Script(seconds=HOUR, result="a")]).__next__
    assert broken_promises(world, JOB.start(world, cpus=4, gpus=2, memory="1G")) == {}
    [row] = recorded(world.work_dir)
    assert [row[name] for name in ("jobs", "failed", "cpu_hours", "gpu_hours")] == [2, 1, 6, 3]
    assert row["requested_memory"] == 2**30


def test_links_that_are_continued_are_no_failures(world):
    assert broken_promises(world, chained(JOB, SAVES, OUT_OF_TIME).start(world)) == {}
    assert [(row["jobs"], row["failed"]) for row in recorded(world.work_dir)] == [(3, 0)]


def test_node_that_the_scheduler_overturns_is_one_failed_job(world):
    world.nodes.scripts["a"] = Script(result="a", cause=Cause.OUT_OF_MEMORY, lag=40)
    [run] = TREE.start(world, retries=0)
    world.finish(run)
    assert (miscounts(world), recorded(world.work_dir)[0]["failed"]) == ({}, 1)


@pytest.mark.parametrize("deferrable", [True, False], ids=["deferred", "in the worker"])
@pytest.mark.parametrize("how", ["cleared", "marked"])
def test_jobs_of_a_stopped_task_count_once_with_the_time_that_they_ran(world, case, how, deferrable):
    world.nodes.scripts["a"] = iter([ENDLESS, Script(result="a")]).__next__
    [run] = case.start(world, deferrable=deferrable)
    run_a_for(world, 600)
    run.last.clear() if how == "cleared" else run.last.mark("failed")
    world.finish(run)
    world.clock.run(120)
    assert (miscounts(world), recorded(world.work_dir)[0]["failed"]) == ({}, 0)


def test_jobs_of_a_task_that_times_out_count_once(world, case):
    world.nodes.scripts["a"] = ENDLESS
    [run] = case.start(world, retries=0, execution_timeout=timedelta(minutes=10))
    assert world.finish(run).state == "failed"
    assert miscounts(world) == {}


def test_job_that_ended_while_no_triggerer_ran_is_recorded_after_a_clear(world):
    world.nodes.scripts["a"] = Script(seconds=600, result="a")
    [run] = JOB.start(world)
    run_a_for(world, 60)
    world.triggerer.downtime = HOUR
    world.triggerer.kill()
    world.clock.run(HOUR / 2)
    run.last.clear()
    world.finish(run)
    assert (miscounts(world), len(world.cluster.jobs)) == ({}, 2)


def test_job_that_was_resubmitted_while_no_triggerer_ran_is_recorded(world):
    world.nodes.scripts["a"] = iter([Script(seconds=600, exit_code=1), Script(result="a")]).__next__
    [run] = JOB.start(world)
    run_a_for(world, 60)
    world.triggerer.downtime = HOUR
    world.triggerer.kill()
    world.wait(lambda: world.cluster.jobs[0].state is State.FAILED)
    assert world.call(BatchHook(CONN_ID).resubmit, ["1"])[0].ok
    assert world.finish(run).state == "success"
    assert (miscounts(world), recorded(world.work_dir)[0]["failed"]) == ({}, 1)


def test_stopped_pilots_have_their_hours_and_are_not_counted_as_jobs(world):
    world.nodes.scripts["b"] = ENDLESS
    [run] = in_pilots(ARRAY, slots=2, walltime="9h").start(world)
    run_a_for(world, 600)
    run.last.mark("failed")
    world.clock.run(120)
    assert miscounts(world, in_pilots=True) == {"jobs": (1, 2)}  # the other item never ended by itself


def test_task_succeeds_although_the_record_cannot_be_written(world, case):
    world.work_dir.mkdir(parents=True)
    (world.work_dir / "usage").write_text("not a directory")
    [run] = expected = case.start(world)
    assert (broken_promises(world, expected), run.last.try_number) == ({}, 1)


def test_items_that_end_together_share_one_write(world):
    items = [f"item{number}" for number in range(300)]
    expected = replace(ARRAY, arguments={"command": "work", "items": items}, work=items, result=items).start(world)
    assert broken_promises(world, expected) == {}
    writes = sum(path.read_bytes().count(b"\n\n") + 1 for path in world.work_dir.glob("usage/*/*"))
    assert (miscounts(world), writes) == ({}, 1)
