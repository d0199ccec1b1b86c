"""What befalls pilots, their files and their drivers."""

import asyncio
import shutil
from collections import Counter
from dataclasses import replace

import pytest

from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._jobs.stop import StopReason
from airflow_provider_batch._model.errors import Outage, QueueFull
from airflow_provider_batch._model.pilots import Pilots
from airflow_provider_batch._model.status import Cause
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree import lifecycle
from airflow_provider_batch._tree.driver import Driver
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.start import begin
from tests.fake.audit import broken_promises
from tests.fake.clock import Process
from tests.fake.disk import DAMAGES
from tests.fake.scripted_nodes import Script
from tests.fake.world import CONN_ID, HOUR, World
from tests.simulated.cases import ARRAY, TREE, in_pilots
from tests.testbed.trees import THIS, Transcript, array

ITEMS = list("xaybcdefghij")
MANY = replace(ARRAY, arguments={"command": "work", "items": ITEMS}, work=ITEMS, result=ITEMS)
each_kind = pytest.mark.parametrize("case", [MANY, TREE], ids=["array", "tree"])


def starts(world):
    return Counter({work: len(each) for work, each in world.nodes.starts.items()})


def in_mid_chunk(world, case, seconds=100 * HOUR, arguments=None, **pilots):
    """Until ``a`` runs, which takes this long the first time. Returns the run, what is expected, and the job."""
    first = iter([Script(seconds=seconds, result="a")])
    world.nodes.scripts["a"] = lambda: next(first, Script(result="a"))
    [run] = expected = in_pilots(case, **pilots).start(world, retries=0, **arguments or {})
    world.wait(lambda: "a" in world.nodes.starts)
    return run, expected, world.nodes.starts["a"][0].job


ENDS = {
    "killed": lambda world, run, job: world.cluster.fail(job, Cause.SIGNAL),
    "preempted": lambda world, run, job: world.cluster.fail(job, Cause.PREEMPTED),
    "requeued": lambda world, run, job: world.cluster.requeue(job),
    "cancelled": lambda world, run, job: world.cluster.cancel(job),
    "out of time": lambda world, run, job: None,
    "cleared": lambda world, run, job: run.last.clear(),
}


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize(("case", "is_watched"), [(TREE, True), (MANY, False)], ids=["tree", "array with no triggerer"])
def test_end_of_a_pilot_costs_only_the_running_item_a_start(case, end, is_watched, world):
    run, expected, job = in_mid_chunk(world, case, walltime="3m")
    if not is_watched:
        world.triggerer.kill()
    ENDS[end](world, run, job)
    assert broken_promises(world, expected) == {}
    assert starts(world) == Counter([*case.work, "a"])
    is_in_a_pilot = world.nodes.starts["a"][1].job.status.requested.walltime is not None
    assert is_in_a_pilot == (end not in ("killed", "out of time"))


@each_kind
def test_frozen_pilot_keeps_its_items(case, world):
    _, expected, job = in_mid_chunk(world, case, seconds=7, jobs=2)
    (pilot := world.nodes.pilots[job]).is_frozen = True
    world.triggerer.kill()
    world.clock.run(1800)
    pilot.is_frozen = False
    assert (broken_promises(world, expected), starts(world)) == ({}, Counter(case.work))


def test_pilot_gives_back_what_would_outlast_it(world):
    world.nodes.scripts = {each: Script(seconds=50, result=each) for each in ITEMS}
    expected = in_pilots(MANY, walltime="3m").start(world, retries=0)
    assert (broken_promises(world, expected), starts(world), len(world.cluster.jobs)) == ({}, Counter(ITEMS), 4)


def test_reports_that_show_up_late_are_waited_for(world):
    world.disk.lag = 100
    world.nodes.scripts = {each: Script(seconds=50, result=each) for each in ITEMS}
    expected = in_pilots(MANY, walltime="6m", idle="5s").start(world, retries=0)
    assert (broken_promises(world, expected), starts(world)) == ({}, Counter(ITEMS))


@each_kind
def test_full_disk_costs_only_the_item_that_could_not_report(case, world):
    run, expected, _ = in_mid_chunk(world, case, seconds=7)
    world.disk.is_full = expected[run].may_repeat = True
    world.clock.run(200)
    world.disk.is_full = False
    assert (broken_promises(world, expected), starts(world)) == ({}, Counter([*case.work, "a"]))


@pytest.mark.parametrize("is_watched", [True, False], ids=["watched", "with no triggerer"])
@pytest.mark.parametrize("damage", ["purge", "missing", "cut short", "an object"])
def test_item_never_runs_beside_itself_when_the_files_of_chunks_are_lost(damage, is_watched, world):
    run, expected, _ = in_mid_chunk(world, MANY, seconds=600, jobs=2)
    expected[run].may_repeat = True
    world.clock.run(2)
    if not is_watched:
        world.triggerer.kill()
    [place] = world.work_dir.glob("trees/*/chunks")
    for file in () if damage == "purge" else list(place.iterdir()):
        DAMAGES[damage](file)
    if damage == "purge":
        shutil.rmtree(place)
    assert broken_promises(world, expected) == {}


def test_line_of_an_item_is_not_taken_for_the_name_of_a_pilot(world):
    """Node 1's line comes first in the emptied file, and pilot 1 has ended."""
    world.nodes.scripts = {"x": Script(seconds=50, result="x"), "a": Script(seconds=600, result="a")}
    [run] = expected = in_pilots(MANY, jobs=2).start(world, retries=0)
    world.wait(lambda: "x" in world.nodes.starts)
    expected[run].may_repeat, world.triggerer.downtime = True, 100
    world.triggerer.kill()
    next(world.work_dir.glob("trees/*/chunks/0.taken")).write_text("")
    world.cluster.cancel(world.cluster.jobs[1])
    assert broken_promises(world, expected) == {}


def test_tree_goes_on_at_once_however_long_it_has_run(world):
    world.nodes.scripts = {f"n{each}": Script(children=[f"n{each + 1}"], result=each) for each in range(12)}
    expected = in_pilots(replace(TREE, result=0, work=["n12"])).start(world, command="n0")
    assert broken_promises(world, expected) == {}
    assert (len(world.cluster.jobs), world.clock.now < 13 * 12) == (1, True)


@each_kind
def test_fixed_shares_run_once_and_an_evicted_one_again(case, world):
    world.cluster.transfers = True
    run, expected, job = in_mid_chunk(world, case, jobs=2)
    again = [start.work for each in world.nodes.starts.values() for start in each if start.job is job]
    expected[run].may_repeat = True
    world.cluster.fail(job, Cause.PREEMPTED)
    assert (broken_promises(world, expected), starts(world)) == ({}, Counter([*case.work, *again]))


@pytest.mark.parametrize("transfers", [False, True], ids=["shared", "transferred"])
def test_pilots_that_end_well_and_report_nothing_are_given_up(transfers, world, monkeypatch):
    monkeypatch.setattr(
        "tests.fake.scripted_pilots.ScriptedPilot._show", lambda _, path, text: transfers or path.touch()
    )
    world.cluster.transfers = transfers
    [run] = in_pilots(ARRAY).start(world, retries=0)
    assert "No pilot gets any item done" in str(world.finish(run).errors[0])
    assert len(world.cluster.jobs) == 3


def test_closed_tree_leaves_no_pilot(world):
    [run] = expected = in_pilots(replace(TREE, state="failed"), jobs=2).start(world, retries=0, max_nodes=2)
    assert (broken_promises(world, expected), "max_nodes" in str(run.last.errors[0])) == ({}, True)


def test_clear_gives_new_retries_to_items_in_chunks(world):
    scripts = iter([Script(exit_code=1), Script(seconds=HOUR), Script(exit_code=1)])
    world.nodes.scripts["a"] = lambda: next(scripts, Script(result="a"))
    [run] = expected = in_pilots(ARRAY).start(world, retries=0, item_retries=1)
    world.wait(lambda: starts(world)["a"] == 2)
    run.last.clear()
    assert broken_promises(world, expected) == {}


def test_max_running_holds_for_pilots_and_own_jobs_together(world):
    world.nodes.scripts |= {each: Script(seconds=30, result=each) for each in ITEMS}
    run, expected, job = in_mid_chunk(world, MANY, arguments={"max_running": 2}, jobs=3, slots=1)
    world.calls.fail("submit_held", QueueFull("too many jobs"), 3)
    world.cluster.fail(job, Cause.OUT_OF_MEMORY)
    seen = set()
    world.wait(lambda: seen.add(sum(each.state == "running" for each in world.cluster.jobs)) or run.has_ended)
    assert (max(seen), broken_promises(world, expected)) == (2, {})


def test_pilot_fits_max_cpus_after_the_connections_default_has_grown(world):
    [run] = expected = in_pilots(TREE).start(world, max_cpus=2)
    world.wait(lambda: run.row("task.start").state == "success")
    world.extra["defaults"] = {"cpus": 4}
    assert broken_promises(world, expected) == {}


@pytest.mark.parametrize("after", [False, True], ids=["fails", "loses its reply"])
def test_outage_while_the_end_of_a_pilot_is_put_on_record(after, tmp_path):
    """It begins later each time."""
    for second in (0, 1, 3, 8, 15):
        with World(tmp_path / str(second)) as world:
            _, expected, job = in_mid_chunk(world, ARRAY)
            world.cluster.fail(job, Cause.PREEMPTED)
            world.clock.run(second)
            for name in ("read", "write", "shell"):
                world.calls.fail(name, Outage("no answer"), 2, after=after)
            assert (broken_promises(world, expected), starts(world)) == ({}, Counter("aab")), second


class Drivers:
    """Of one array, each in a process of its own."""

    def __init__(self, world, pilots):
        self._world = world
        start = array("work", ITEMS, pilots=pilots)
        self._directory = world.call(self._on_site, lambda site: begin(site, THIS.owner, start)).directory

    def add(self, work=lambda journal: Driver(journal, THIS, None, Transcript()).run()):
        async def run(site):
            await work(journal := await Journal.open(site, self._directory))
            return journal.state

        return Process(self._world.clock, "driver", lambda: self._on_site(run))

    def finish(self, process):
        self._world.wait(process.answer.done)
        return process.answer.result()

    @staticmethod
    def _on_site(work):
        async def run():
            async with Site(load_settings(CONN_ID)) as site:
                return await work(site)

        return asyncio.run(run())


def test_retry_after_cancel_all_starts_none_of_the_items_that_waited_for_a_pilot(world):
    world.nodes.scripts["a"] = Script(seconds=100 * HOUR)
    drivers = Drivers(world, Pilots(1, 1))
    first = drivers.add()
    world.wait(lambda: "a" in world.nodes.starts)
    first.kill()

    async def cancel_and_retry(journal):
        await lifecycle.cancel_all(journal, "cancelled")
        await lifecycle.reset(journal, replace(THIS, number=2), journal.state.definition, cleared=False, since=0)

    drivers.finish(drivers.add(cancel_and_retry))
    state = drivers.finish(drivers.add())
    assert starts(world) == Counter("xa")
    assert [node.failure.message for node in state.failed.values()] == ["It was cancelled."] * (len(ITEMS) - 1)


@pytest.mark.parametrize("later", [0, 3, 8])
def test_driver_that_does_not_know_of_the_other_ones_pilot_repeats_nothing(later, world):
    world.nodes.scripts = {each: Script(seconds=4, result=each) for each in ITEMS}
    drivers = Drivers(world, Pilots(1, 1))
    world.calls.fail("submit_held", QueueFull("too many jobs"))
    first = drivers.add()
    world.clock.run(later)
    second = drivers.add()
    assert [drivers.finish(each).result for each in (first, second)] == [ITEMS, ITEMS]
    assert (starts(world), world.cluster.unfinished) == (Counter(ITEMS), {})


def test_driver_that_outlives_a_stop_submits_no_more_and_the_next_try_goes_on(world):
    drivers = Drivers(world, Pilots(1, 1))
    driver = drivers.add()
    world.wait(lambda: "a" in world.nodes.starts)
    drivers.add(lambda journal: lifecycle.stop_jobs(journal.site, journal.directory, THIS, None, StopReason.STOPPED))
    assert (len(drivers.finish(driver).failed), len(world.cluster.jobs)) == (len(ITEMS) - 1, 1)
    again = replace(THIS, number=2)
    drivers.finish(drivers.add(lambda own: lifecycle.reset(own, again, own.state.definition, cleared=False, since=0)))
    assert (drivers.finish(drivers.add()).result, starts(world)) == (ITEMS, Counter([*ITEMS, "a"]))


def test_pilots_that_report_cost_a_query_a_minute_and_a_dead_one_is_still_found(world):
    items = [f"item{number}" for number in range(1000)]
    world.nodes.scripts |= dict.fromkeys(items, Script(seconds=1))
    [run] = ARRAY.start(world, items=items, pilots=2)
    world.wait(lambda: len(world.nodes.starts) > 40)
    before = len(world.calls.times_of("query"))
    world.clock.run(120)
    assert len(world.calls.times_of("query")) - before == 2
    world.cluster.fail(world.cluster.jobs[0], Cause.NODE_FAILURE)
    world.wait(lambda: len(world.cluster.jobs) == 3, seconds=70)
    assert world.finish(run).state == "success"
