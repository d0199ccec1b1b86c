"""Jobs, items and nodes are submitted, followed and judged alike."""

import pytest

from airflow_provider_batch._model.errors import AccessDenied, InvalidInput, Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.status import Cause
from tests.fake.audit import broken_promises
from tests.fake.scripted_nodes import Script
from tests.fake.world import HOUR
from tests.simulated.cases import ARRAY, JOB, TREE

FOR_EVER = float("inf")


@pytest.mark.parametrize("lag", [0, 40], ids=["said at once", "said late"])
def test_exit_code_0_is_no_success_when_the_scheduler_says_out_of_memory(world, case, lag):
    world.nodes.scripts["a"] = Script(result="a", cause=Cause.OUT_OF_MEMORY, lag=lag)
    [run] = case.start(world, retries=0)
    row = world.finish(run)
    assert row.state == "failed"
    assert "ran out of memory" in str(row.errors[-1])


def test_tree_goes_on_before_the_schedulers_word_and_ends_after_it(world):
    world.nodes.scripts["a"] = Script(result="a", lag=600)
    [run] = expected = TREE.start(world)
    world.wait(lambda: "merge" in world.nodes.starts, seconds=120)
    world.clock.run(300)
    assert run.last.state == "deferred"
    assert broken_promises(world, expected) == {}


def test_tree_whose_node_was_overturned_begins_afresh_when_it_is_cleared(world):
    world.nodes.scripts["a"] = Script(result="a", cause=Cause.OUT_OF_MEMORY, lag=40)
    [run] = TREE.start(world)
    assert world.finish(run).state == "failed"
    del world.nodes.scripts["a"]
    run.last.clear()
    assert (world.finish(run).state, run.last.result) == ("success", "a+b")


def test_refused_release_is_repeated(world, case):
    world.cluster.refusals["release"] = 3
    [run] = expected = case.start(world)
    assert broken_promises(world, expected, patience=HOUR / 4) == {}
    assert run.last.try_number == 1


def test_job_that_cannot_be_released_is_cancelled_and_says_why(world, case):
    world.cluster.refusals["release"] = FOR_EVER
    [run] = case.start(world, retries=0)
    world.wait(lambda: run.has_ended, seconds=HOUR / 4)
    assert "release was refused" in str(run.last.errors[-1])
    assert (world.cluster.unfinished, len(world.calls.times_of("release"))) == ({}, 5)


def test_denied_submit_fails_the_try_and_the_next_one_goes_on(world, case):
    world.calls.fail("submit_held", AccessDenied("the token has expired"), FOR_EVER)
    [run] = expected = case.start(world)
    world.wait(lambda: run.last.errors, seconds=120)
    assert "the token has expired" in str(run.last.errors[0])
    assert len(world.calls.times_of("submit_held")) == 1
    world.calls.mend("submit_held")
    assert broken_promises(world, expected) == {}


@pytest.mark.parametrize("error", [Outage("it timed out"), SubmitRefused("it timed out", permanent=False)], ids=repr)
def test_failing_submits_use_up_the_intervals_however_often_the_triggerer_restarts(world, case, error):
    world.calls.fail("submit_held", error, FOR_EVER)
    [run] = case.start(world, retries=0)
    for _ in range(10):
        world.clock.run(400, lambda: run.has_ended)
        world.triggerer.kill()
    assert str(run.last.errors[0]) == "Fake did not take the job in 5 attempts: it timed out"
    assert len(world.calls.times_of("submit_held")) == 5
    assert not list(world.work_dir.glob("**/job.json"))


def test_jobs_in_the_queue_are_seen_out_before_refusals_fail_the_try(world):
    world.cluster.max_array_size = 1
    world.nodes.scripts["a"] = Script(seconds=HOUR, result="a")
    [run] = ARRAY.start(world, retries=0)
    world.wait(lambda: world.cluster.groups)
    world.calls.fail("submit_held", AccessDenied("the token has expired"), FOR_EVER)
    assert "the token has expired" in str(world.finish(run).errors[0])
    assert [job.state for job in world.cluster.jobs] == ["succeeded"]


def test_full_queue_is_waited_out_until_queue_timeout(world, case):
    world.calls.fail("submit_held", QueueFull("too many jobs"), FOR_EVER)
    [run] = case.start(world, retries=0, queue_timeout=HOUR)
    assert "full for longer than the queue_timeout" in str(world.finish(run).errors[0])
    assert HOUR <= world.clock.now < HOUR + 120
    assert not list(world.work_dir.glob("**/job.json"))


def test_job_whose_reply_was_lost_is_taken_and_not_submitted_again(world, case):
    world.calls.fail("submit_held", Outage("the reply was lost"), FOR_EVER, after=True)
    assert broken_promises(world, case.start(world)) == {}
    assert {job.state for job in world.cluster.jobs} == {"succeeded"}


def test_skipped_item_needs_no_output(world, tmp_path):
    world.nodes.scripts |= {"a": Script(exit_code=3), "b": Script(result="b", files={"out": "text"})}
    [run] = ARRAY.start(world, exit_codes={3: "skip"}, outputs={str(tmp_path / "fetched"): "out"})
    assert (world.finish(run).state, run.last.result) == ("success", [None, "b"])
    assert [str(each.relative_to(tmp_path)) for each in tmp_path.glob("fetched/*/*")] == ["fetched/1/out"]


def test_held_timeout_counts_through_restarts_of_the_triggerer(world, case):
    world.nodes.scripts["a"] = Script(seconds=10 * HOUR)
    [run] = case.start(world, retries=0, held_timeout=HOUR)
    world.wait(lambda: "a" in world.nodes.starts)
    world.clock.run(30)
    world.cluster.hold(world.nodes.starts["a"][0].job)
    for _ in range(8):
        world.clock.run(HOUR / 6)
        world.triggerer.kill()
    assert run.has_ended
    assert "held longer than its held_timeout" in str(run.last.errors[0])


def test_reason_for_a_cancellation_outlasts_the_triggerer_that_made_it(world, case):
    world.nodes.scripts["a"] = Script(seconds=10 * HOUR)
    [run] = case.start(world, retries=0, walltime="10m")
    world.wait(lambda: world.calls.times_of("cancel"))
    world.triggerer.kill()
    assert "ran out of time" in str(world.finish(run).errors[0])


def test_usage_of_an_array_is_the_total_beside_the_request(world):
    [run] = ARRAY.start(world, memory="2G")
    job = world.finish(run).xcoms["job"]
    assert (job["usage"]["wall_time"], job["usage"]["cpu_time"]) == pytest.approx((14, 0.02), abs=0.001)
    assert job["requested"]["memory"] == 2048


def test_site_that_cannot_say_its_largest_array_fails_the_try_at_once(world):
    world.calls.fail("max_array_size", InvalidInput("no supported API"), FOR_EVER)
    [run] = ARRAY.start(world, retries=0)
    assert "no supported API" in str(world.finish(run).errors[0])
    assert len(world.calls.times_of("max_array_size")) == 1


def test_closed_tree_waits_quietly_for_jobs_that_cannot_be_cancelled(world):
    world.cluster.max_array_size, world.cluster.refusals["cancel"] = 1, FOR_EVER
    scripts = {"root": Script(children=["a", "b", "c"]), "a": Script(seconds=HOUR), "b": Script(60, children="vwxyz")}
    world.nodes.scripts |= scripts
    TREE.start(world, max_nodes=6)
    world.wait(lambda: "b" in world.nodes.starts)
    world.calls.fail("submit_held", QueueFull("too many jobs"), FOR_EVER)
    world.clock.run(600)
    assert world.calls.times_of("cancel")
    assert len(world.calls.times_of("shell")) < 100


@pytest.mark.parametrize("has_timed_out", [False, True], ids=["with news", "for a time-out"])
def test_try_after_a_clear_is_not_taken_for_the_one_that_had_resumed(world, case, has_timed_out):
    [run] = case.start(world, retries=0)
    row = run.last
    world.wait(lambda: row.state == "deferred")
    if has_timed_out:
        row.time_out()
    world.wait(lambda: row.state == "running")
    row.clear()
    assert (world.finish(run).state, row.try_number, row.result) == ("success", 2, case.result)


def test_clear_runs_the_work_again_though_the_cleared_worker_dies(world):
    [run] = JOB.start(world, retries=0)
    row = run.last
    world.wait(lambda: row.state == "deferred")
    world.wait(lambda: row.state == "running")
    row.clear()
    row.worker.kill()
    assert (world.finish(run).state, row.max_tries, len(world.nodes.starts["a"])) == ("success", 0, 2)
