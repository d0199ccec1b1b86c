"""Scratch fills up and is purged, and any file that we stored can be missing, empty, cut short or misshapen."""

import json
import os
import shutil

import pytest
from airflow.sdk import DAG

from airflow_provider_batch import BatchArrayOperator, BatchHook
from tests.fake.audit import broken_promises
from tests.fake.disk import DAMAGES
from tests.fake.scripted_nodes import Script
from tests.fake.world import CONN_ID, HOUR, World
from tests.simulated.cases import ARRAY, JOB, TREE


def start_and_block(world, case, **arguments):
    """The first start of the work ``a`` runs for days."""
    scripts = iter([Script(seconds=100 * HOUR)])
    world.nodes.scripts["a"] = lambda: next(scripts, Script(result="a"))
    [run] = expected = case.start(world, **arguments)
    world.wait(lambda: "a" in world.nodes.starts)
    world.clock.run(60)
    expected[run].may_repeat = True
    return run, expected


def fill(world):
    world.disk.is_full = True


def purge(world):
    shutil.rmtree(world.work_dir)


@pytest.mark.parametrize("deferrable", [True, False], ids=["deferred", "in the worker"])
@pytest.mark.parametrize("fault", [fill, purge])
def test_marked_task_is_stopped_without_a_write_or_a_file(world, case, fault, deferrable):
    run, _ = start_and_block(world, case, deferrable=deferrable)
    fault(world)
    run.last.mark("failed")
    world.wait(lambda: not world.cluster.unfinished, seconds=10)


def test_stop_on_a_full_disk_is_put_on_record_once_there_is_room(world):
    run, _ = start_and_block(world, ARRAY)
    fill(world)
    run.last.mark("failed")
    world.clock.run(600)
    world.disk.is_full = False
    world.wait(lambda: any('"stop"' in each.read_text() for each in world.work_dir.glob("trees/*/journal/[0-9]*")), 120)


def test_task_that_is_marked_while_it_waits_for_room_has_its_jobs_cancelled(world):
    world.triggerer.downtime = 120
    run, _ = start_and_block(world, ARRAY)
    fill(world)
    world.triggerer.kill()
    world.clock.run(1)
    run.last.clear()
    world.clock.run(300)
    assert world.cluster.unfinished
    world.wait(lambda: run.last.state == "deferred")
    world.clock.run(1)
    run.last.mark("failed")
    world.wait(lambda: not world.cluster.unfinished, seconds=10)


def stored_files(world):
    ours = ("tree.json", "journal/[0-9]*", "job.json", "watch.json", "marker-*")
    return sorted(path for pattern in ours for path in world.work_dir.glob(f"**/{pattern}"))


@pytest.mark.parametrize("damage", DAMAGES)
def test_clear_recovers_from_damage_to_any_file_and_never_runs_two_copies(tmp_path, case, damage):
    """The triggerer is down for the clear, so the new try alone must see the old jobs gone."""
    number = 0
    while True:
        with World(tmp_path / str(number)) as world:
            run, expected = start_and_block(world, case)
            if number == len(files := stored_files(world)):
                break
            DAMAGES[damage](files[number])
            world.triggerer.kill()
            world.clock.run(1)
            run.last.clear()
            assert broken_promises(world, expected) == {}, (files[number], run.last.errors)
        number += 1
    assert number >= 3


@pytest.mark.parametrize("case", [ARRAY, TREE], ids=["array", "tree"])
@pytest.mark.parametrize("name", ["tree.json", "journal", "journal/0", "journal/2"])
@pytest.mark.parametrize("damage", ["missing", "cut short"])
def test_damaged_journal_fails_the_try_by_name_and_leaves_the_jobs(world, case, name, damage):
    run, expected = start_and_block(world, case, retries=0)
    [path] = world.work_dir.glob(f"trees/*/{name}")
    shutil.rmtree(path) if path.is_dir() else DAMAGES[damage](path)
    world.triggerer.kill()
    world.wait(lambda: run.has_ended, seconds=300)
    message = str(run.last.errors[0])
    assert all(part in message for part in (str(path.parent), path.name, "Clear the task")), message
    assert world.cluster.unfinished
    run.last.clear()
    assert broken_promises(world, expected) == {}


@pytest.mark.parametrize("entry", [None, {}, [1], {"version": 1}, {"version": 1, "handle": 3}], ids=json.dumps)
def test_lost_or_damaged_entry_of_the_state_store_starts_no_copy(world, case, entry):
    world.extra |= {"deployment": "ours"} if entry is None else {}
    run, expected = start_and_block(world, case)
    world.triggerer.kill()
    world.clock.run(1)
    run.last.clear()
    run.last.store = {key: json.dumps(entry) for key in run.last.store if entry is not None}
    if case is TREE:  # `finish` then takes up the journal that `start` has, and so goes on with the same job
        world.clock.run(300)
        assert [start.earlier for start in world.nodes.starts["a"]] == [[]]
    else:
        assert broken_promises(world, expected) == {}


def test_retry_replaces_a_job_whose_files_were_all_purged(world):
    _, expected = start_and_block(world, JOB)
    purge(world)
    world.triggerer.kill()
    assert broken_promises(world, expected) == {}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_record_of_a_replacement_stops_no_clear(world, damage):
    run, expected = start_and_block(world, JOB)
    [own] = world.work_dir.glob("**/.batch")
    (own / "successor").write_text('{"version": 1, "handle": null}')
    DAMAGES[damage](own / "successor")
    run.last.clear()
    assert broken_promises(world, expected) == {}


def test_full_disk_refuses_a_submission_in_one_line_and_leaves_nothing(world, case):
    fill(world)
    [run] = case.start(world, retries=0)
    world.finish(run)
    [error] = [error for rows in run.rows.values() for error in rows[0].errors if "disk is full" in str(error)]
    assert "\n" not in str(error)
    assert not [*world.work_dir.glob("trees/*"), *world.work_dir.glob("jobs/*/*/*/*")]


def test_job_that_fills_the_disk_says_so(world, case):
    [run] = case.start(world, retries=0)
    world.wait(lambda: "a" in world.nodes.starts)
    world.clock.run(1)
    fill(world)
    world.clock.run(60)
    world.disk.is_full = False
    assert "the disk that holds its directory is full" in str(world.finish(run).errors[0])


def test_files_that_show_up_late_are_waited_for(world, case):
    world.disk.lag = 60
    [run] = expected = case.start(world)
    assert broken_promises(world, expected) == {}
    assert run.last.try_number == 1


@pytest.mark.parametrize("case", [JOB, ARRAY], ids=["job", "array"])
def test_output_that_shows_up_late_is_waited_for(world, case, tmp_path):
    [run] = expected = case.start(world, outputs={str(tmp_path / "fetched"): "out"})
    world.wait(lambda: world.cluster.groups and not world.cluster.unfinished)
    world.clock.run(90)
    for job in world.cluster.jobs:
        (world.directory / job.directory / "out").touch()
    assert broken_promises(world, expected) == {}
    assert run.last.try_number == 1


def test_item_that_lacks_an_output_fails_alone_and_a_clear_runs_it_again(world, tmp_path):
    world.nodes.scripts["b"] = Script(result="b", files={"out": ""})
    [run] = ARRAY.start(world, outputs={str(tmp_path / "fetched"): "out"})
    assert str(world.finish(run).errors[0]).startswith("1 of 2 items failed.\n#0 a: The output 'out' is missing")
    world.nodes.scripts["a"] = Script(result="a", files={"out": ""})
    run.last.clear()
    assert world.finish(run).result == ["a", "b"]
    assert {work: len(starts) for work, starts in world.nodes.starts.items()} == {"a": 2, "b": 1}


@pytest.mark.parametrize("damage", ["missing", "empty", "cut short"])
def test_result_that_is_damaged_before_it_is_fetched_fails_the_task_in_time(world, damage):
    world.nodes.scripts["a"] = Script(result=1234567)
    [run] = JOB.start(world)
    world.wait(lambda: run.last.state == "scheduled" and world.cluster.groups)
    DAMAGES[damage](next(world.work_dir.glob("**/result")))
    world.wait(lambda: run.has_ended, seconds=200)
    assert "gone or cut short" in str(run.last.errors[0])


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("nowhere")], ids=["pipe", "dangling link"])
def test_odd_file_among_an_items_outputs_fails_that_item_alone(world, tmp_path, make):
    world.nodes.scripts |= {name: Script(result=name, files={"out/data": ""}) for name in "ab"}
    [run] = ARRAY.start(world, retries=0, outputs={str(tmp_path / "fetched"): "out"})
    world.wait(lambda: world.cluster.groups and not world.cluster.unfinished)
    make(world.directory / world.nodes.starts["b"][0].job.directory / "out/odd")
    assert str(world.finish(run).errors[0]).startswith("1 of 2 items failed.\n#1 b: ")
    run.last.clear()
    assert (world.finish(run).result, len(world.nodes.starts["a"])) == (["a", "b"], 1)


def test_try_without_an_entry_waits_for_a_job_that_may_be_another_airflows(world, case):
    theirs, _ = start_and_block(world, case)
    [job] = [start.job for start in world.nodes.starts["a"]]
    world.triggerer.kill()
    world.clock.run(1)
    theirs.last.clear()  # its job is now one with our key that we have no record of
    theirs.last.store.clear()
    world.clock.run(900)
    assert (job.state, len(world.nodes.starts["a"])) == ("running", 1)


def test_stop_without_a_journal_spares_the_jobs_of_other_tasks(world):
    world.nodes.default = Script(seconds=HOUR)
    with DAG("dag") as dag:
        for name in ("etl.start", "etl.finish", "etl.wave_1"):
            BatchArrayOperator(task_id=name, conn_id=CONN_ID, command="work", items=[name])
    run = world.start(dag)
    world.clock.run(60)
    purge(world)
    run.row("etl.start").mark("failed")
    world.clock.run(10)
    assert [work for work, [start] in world.nodes.starts.items() if start.job.state == "cancelled"] == ["etl.start"]


@pytest.mark.parametrize("lost", ["", ".batch/successor"], ids=["directory", "record"])
@pytest.mark.parametrize("is_watched", [True, False])
def test_resubmitted_job_is_found_although_the_record_of_it_is_gone(world, lost, is_watched):
    scripts = iter([Script(exit_code=1), Script(seconds=100 * HOUR)])
    world.nodes.scripts["a"] = lambda: next(scripts, Script(result="a"))
    [run] = expected = JOB.start(world)
    world.wait(lambda: run.last.state == "up_for_retry")
    handle = json.loads(run.last.store["batch_job"])["handle"]
    world.call(BatchHook(CONN_ID).resubmit, [handle])
    world.clock.run(600)
    path = world.directory / handle["directory"] / lost
    path.unlink() if lost else shutil.rmtree(path)
    if not is_watched:
        world.triggerer.kill()
        world.clock.run(1)
    run.last.clear()
    assert broken_promises(world, expected) == {}


def test_damaged_record_of_a_replacement_fails_no_healthy_job(world):
    [run] = expected = JOB.start(world)
    world.wait(lambda: world.nodes.starts)
    next(world.work_dir.glob("**/.batch")).joinpath("successor").touch()
    assert (broken_promises(world, expected), run.last.try_number) == ({}, 1)


@pytest.mark.parametrize("deferrable", [True, False], ids=["deferred", "in the worker"])
def test_jobs_of_a_slow_submit_are_cancelled_once_it_returns(world, case, deferrable):
    world.cluster.submit_seconds = 40
    [run] = case.start(world, deferrable=deferrable)
    world.clock.run(20)
    run.last.mark("failed")
    world.clock.run(60)
    assert {job.state for job in world.cluster.jobs} == {"cancelled"}
