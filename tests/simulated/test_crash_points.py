"""
The process that makes a call dies just before it, or just after. Every call of an undisturbed run gets its turn:
to the scheduler, to Airflow's state store and XComs, and to the submit host unless it only reads files.
The promises must hold, and the usage record must have each attempt once.
"""

import math
from dataclasses import replace

import pytest

from tests.fake.audit import broken_promises
from tests.fake.scripted_nodes import Script
from tests.fake.usage import miscounts
from tests.fake.world import World
from tests.simulated.cases import ARRAY, JOB, OUT_OF_TIME, SAVES, TREE, chained, in_pilots

CASES = {
    "job": JOB,
    "job in the worker": replace(JOB, arguments={"command": "a", "deferrable": False}),
    "array": ARRAY,
    "tree": replace(TREE, arguments={"command": "root", "waves": 1}),
}
CASES |= {f"failing {name}": CASES[name].failing() for name in ("job", "array", "tree")}
CASES |= {
    "chain": chained(JOB, SAVES, OUT_OF_TIME),
    "chain in the worker": chained(CASES["job in the worker"], SAVES),
    "chain in an array": chained(
        replace(ARRAY, arguments={"command": "work", "items": ["a"]}, work=["a"], result=["a"]), SAVES
    ),
    "array in pilots": in_pilots(ARRAY, jobs=2),
    "tree in pilots": in_pilots(TREE, slots=2),
}


def calls_of(case, directory):
    with World(directory) as world:
        [run] = expected = case.start(world)
        assert broken_promises(world, expected) == {}
        assert (run.last.state, run.last.try_number) == (case.state, 1), run.last.errors
        return world.calls.made


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_promises_hold_through_a_crash_at_any_call(case, after, tmp_path):
    calls = calls_of(case, tmp_path / "clean")
    assert {call.name for call in calls} >= {"store", "write", "submit_held", "release"}
    breaches = {}
    for number, call in enumerate(calls):
        with World(tmp_path / str(number)) as world:
            world.calls.crash(number, after=after)
            expected = case.start(world)
            broken = broken_promises(world, expected) | miscounts(world, in_pilots="pilots" in case.arguments)
            assert world.calls.crashed == [call]
            if broken:
                breaches[number, call] = broken
    assert breaches == {}


@pytest.fixture
def release(tmp_path):
    """The number of the call that releases a single job."""
    return [call.name for call in calls_of(JOB, tmp_path / "clean")].index("release")


def test_audit_sees_a_second_start_when_airflow_loses_the_state_store_after_a_success(release, world):
    world.calls.crash(release, after=True)
    [run] = expected = JOB.start(world)
    world.wait(lambda: run.last.state == "up_for_retry")
    run.last.store.clear()
    assert broken_promises(world, expected) == {"duplicate": ["a"]}


def test_audit_sees_an_orphan_when_the_last_try_crashes(release, world):
    world.calls.crash(release, after=False)
    assert broken_promises(world, replace(JOB, state="failed").start(world, retries=0)) == {"orphan": ["1"]}


def test_audit_sees_green_over_a_failed_job(world):
    [run] = expected = JOB.failing().start(world)
    row = world.finish(run)
    row.xcoms["return_value"] = "a"
    row.mark("success")
    assert broken_promises(world, expected) == {"wrong verdict": [run.run_id]}


def test_audit_sees_green_with_a_wrong_result(world):
    [run] = expected = replace(JOB, scripts={"a": Script(result="other")}).start(world)
    assert broken_promises(world, expected) == {"wrong verdict": [run.run_id]}


def test_audit_sees_a_task_that_waits_for_ever(world):
    world.triggerer.downtime = math.inf
    world.triggerer.kill()
    [run] = expected = JOB.start(world)
    assert broken_promises(world, expected) == {"endless": [run.run_id]}
