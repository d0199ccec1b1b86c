"""When a job with ``checkpoint`` is continued, and with which directory."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from airflow_provider_batch import BatchHook
from airflow_provider_batch._model.status import Cause
from tests.fake.audit import broken_promises
from tests.fake.scripted_nodes import Script
from tests.fake.world import CONN_ID, World
from tests.simulated.cases import ARRAY, JOB, KINDS, OUT_OF_TIME, SAVES, chained

each_kind = pytest.mark.parametrize("case", KINDS.values(), ids=KINDS)
tasks_of_their_own = pytest.mark.parametrize("case", [JOB, ARRAY], ids=["job", "array"])


def links(world):
    return [start.link for start in world.nodes.starts["a"]]


def once(world, case, **arguments):
    """With no retry of any kind."""
    [run] = expected = case.start(
        world, retries=0, **arguments, **({"node_retries": 0} if "waves" in case.arguments else {})
    )
    assert broken_promises(world, expected) == {}
    return run.last


def failing(case, script):
    return replace(chained(case), scripts={**case.scripts, "a": script}, state="failed")


@each_kind
def test_chain_spends_no_retry_and_keeps_one_directory(case, world):
    row = once(world, chained(case, SAVES, OUT_OF_TIME, Script(exit_code=1, cause=Cause.PREEMPTED, saves=True)))
    assert [each.number for each in links(world)] == [0, 1, 2, 3]
    assert len({each.directory for each in links(world)}) == row.try_number == 1


def test_usage_is_summed_over_the_chain(world):
    assert once(world, chained(JOB, SAVES, SAVES)).xcoms["job"]["usage"]["wall_time"] == pytest.approx(21)


@each_kind
@pytest.mark.parametrize(
    ("script", "arguments", "jobs", "words"),
    [
        (Script(exit_code=85), {}, 3, "3 jobs in a row have changed nothing"),
        (Script(exit_code=1, cause=Cause.WALLTIME), {}, 1, "changed nothing in its checkpoint directory. Fake job"),
        (SAVES, {"checkpoint": {"max_continuations": 2}}, 3, "checkpoint['max_continuations'] is 2"),
        (SAVES, {"checkpoint": {"exit_code": 7}}, 1, "failed with exit code 85"),
        (Script(exit_code=1, cause=Cause.OUT_OF_MEMORY, saves=True), {}, 1, "ran out of memory"),
    ],
)
def test_chain_ends_and_says_why(case, script, arguments, jobs, words, world):
    row = once(world, failing(case, script), **arguments)
    assert len(links(world)) == jobs
    assert words in str(row.errors[0])


@each_kind
def test_cancel_is_never_continued(case, world):
    [run] = failing(case, replace(SAVES, seconds=500)).start(
        world, retries=0, **({"node_retries": 0} if "waves" in case.arguments else {})
    )
    world.wait(lambda: "a" in world.nodes.starts)
    world.cluster.cancel(world.nodes.starts["a"][0].job)
    assert (world.finish(run).state, len(links(world))) == ("failed", 1)


@tasks_of_their_own
def test_directory_outlasts_a_retry_and_more_memory_but_not_a_success_or_other_work(case, world):
    def cleared(**edits):
        for name, value in edits.items():
            setattr(run.dag.get_task("task"), name, value)
        run.last.clear()
        world.wait(lambda: run.last.state in ("success", "failed"))
        return links(world)[-1].directory

    [run] = failing(case, Script(exit_code=1, saves=True)).start(world)
    world.finish(run)
    first, retried = (each.directory for each in links(world))
    assert first == retried == cleared() == cleared(memory="1G", checkpoint={"before": "1m"})
    assert (other_work := cleared(env={"RATE": "2"})) != first
    world.nodes.scripts["a"] = Script(result="a")
    assert cleared() == other_work
    assert cleared() not in (first, other_work)


@tasks_of_their_own
def test_users_directory_is_given_as_it_is_or_with_the_items_index(case, world):
    once(world, chained(case), checkpoint={"directory": "/data/state/"})
    assert links(world)[0].directory == ("/data/state" if case is JOB else "/data/state/0")


@tasks_of_their_own
@pytest.mark.parametrize("action", ["clear", "mark"])
def test_clear_or_mark_at_any_moment_between_two_links(case, action, tmp_path):
    """From the end of the first link, half a second later each time, until the second runs."""
    for halves in range(200):
        with World(tmp_path / str(halves)) as world:
            long_last = {**case.scripts, "a": [SAVES, Script(seconds=300, result="a")]}
            [run] = expected = replace(chained(case), scripts=long_last).start(world)
            world.wait(lambda: any(each.has_succeeded is False for each in world.nodes.starts.get("a", ())))
            world.clock.run(halves / 2)
            is_last = len(links(world)) == 2
            if action == "clear":
                run.last.clear()
            else:
                world.wait(lambda: run.last.state != "deferred" or world.triggerer.runs(run.last.ti))  # noqa: B023
                run.last.mark("failed")
                expected[run].state = "failed"
            assert broken_promises(world, expected) == {}, halves
            assert len({each.directory for each in links(world)}) == 1
            if is_last:
                return
    pytest.fail("The second link never began")


def test_only_the_link_that_ends_a_chain_badly_is_listed_as_failed(world):
    row = once(world, failing(JOB, Script(exit_code=85)))
    failed = world.call(BatchHook(CONN_ID).jobs, failed=True)
    assert [each["job_id"] for each in failed] == [row.xcoms["job"]["job_id"]]


@tasks_of_their_own
@pytest.mark.parametrize("is_all_gone", [True, False])
def test_checkpoints_begin_anew_only_if_their_directory_is_gone(case, is_all_gone, world):
    row = once(world, failing(case, Script(exit_code=1, saves=True)))
    [base] = world.work_dir.glob("jobs/**/checkpoint-*")
    shutil.rmtree(base if is_all_gone else base / ".batch")
    row.clear()
    world.wait(lambda: len(links(world)) == 2)
    assert Path(links(world)[1].directory).is_relative_to(base) != is_all_gone


def test_clear_keeps_what_a_link_has_sent_back_before_its_task_saw_it_end(world):
    returns = Script(exit_code=85, files={".batch/checkpoint/state": "saved"})
    [run] = chained(JOB, returns).start(world)
    world.wait(lambda: any(each.job.state.is_final for each in world.nodes.starts.get("a", ())))
    run.last.clear()
    world.wait(lambda: len(links(world)) == 2)
    assert Path(links(world)[1].directory, "1/state").read_text() == "saved"


def test_chain_whose_work_changes_at_every_link_ends_soon(world):
    def edit_and_save():
        run.dag.get_task("task").env = {"NOW": len(world.nodes.starts.get("a", ()))}
        return SAVES

    [run] = failing(JOB, edit_and_save).start(world)
    row = world.finish(run)
    assert (row.state, len(links(world))) == ("failed", 3)
    assert "renders differently" in str(row.errors[0])
