"""The journal's events, without any job."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from airflow_provider_batch import InvalidInput
from airflow_provider_batch._model.attempt import TreeEntry
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, new_key, owner_prefix
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree import lifecycle
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Stage
from airflow_provider_batch._tree.spawn import parse_work
from airflow_provider_batch._tree.start import begin
from airflow_provider_batch._tree.state import TreeState
from airflow_provider_batch._tree.submission import choose
from tests.testbed.trees import THIS, array, tree

WORK = {"command": "true"}
FINISH = owner_prefix(None, THIS.owner)
VERSION_1 = Path(__file__).with_name("journal_v1")


def begun(seed):
    state = TreeState(seed.definition)
    state.apply([seed.first])
    return state


def claim_events(state, *ids, owner=THIS.owner, **more):
    key = new_key(None, owner, 1)
    handle = JobHandle("slurm", "7", tuple(f"7_{index}" for index in range(len(ids))), key=key)
    attempts = [state.nodes[each].attempts + 1 for each in ids]
    claim = {"event": "claim", "handle": handle.to_json(), "nodes": list(ids), "attempts": attempts, **more}
    return [{"event": "intent", "key": key}, claim]


def ending(state, node, event="commit", **more):
    return {"event": event, "node": node, "attempt": state.nodes[node].attempts, **more}


def run(state, node, event="commit", **more):
    state.apply(claim_events(state, node))
    state.apply([ending(state, node, event, **more)])


def fail(state, node):
    run(state, node, "setback", verdict="retry", message="it failed")


def reset(node=None, **flags):
    event = {"event": "reset", "owner": FINISH, "try": 2, "failed": False, "cleared": True, "since": 0}
    return event | ({"node": node, "owner": "row", "with_finish": True} if node else {}) | flags


def with_children(count, **limits):
    state = begun(tree("true", **limits))
    run(state, 0, children=[WORK] * count, follow_on=WORK)
    return state


def test_of_two_claims_on_one_attempt_the_first_wins_and_the_second_key_is_voided():
    state = with_children(2)
    first, second = claim_events(state, 1), claim_events(state, 2, 1)
    state.apply(first + second)
    assert list(state.submissions) == [first[0]["key"]]
    assert state.voided == {second[0]["key"]}
    assert state.nodes[2].stage is Stage.READY


def test_voided_key_is_never_claimed_and_claimed_key_is_never_voided():
    state = with_children(2)
    (intent, claim), kept = claim_events(state, 1), claim_events(state, 2)
    state.apply([intent, {"event": "void", "key": intent["key"]}, claim])
    state.apply([*kept, *kept, {"event": "void", "key": kept[0]["key"]}])
    assert [node.stage for node in state.nodes[1:3]] == [Stage.READY, Stage.CLAIMED]
    assert state.voided == {intent["key"]}


def test_commit_written_twice_or_followed_by_a_failure_counts_once():
    state = begun(tree("true"))
    state.apply(claim_events(state, 0))
    commit = ending(state, 0, children=[WORK])
    state.apply([commit, commit, ending(state, 0, "setback", verdict="retry", message="late")])
    assert [node.stage for node in state.nodes] == [Stage.COMMITTED, Stage.READY]


def test_follow_on_waits_for_whole_subtrees_and_has_retries_of_its_own():
    state = begun(tree("true", retries=1))
    fail(state, 0)
    run(state, 0, children=[WORK], follow_on=WORK)
    run(state, 1, children=[WORK], result="child")
    assert state.nodes[2].stage is Stage.BLOCKED
    run(state, 3)
    fail(state, 2)
    run(state, 2, result="last")
    assert (state.is_done, state.result) == (True, "last")


def test_second_driver_cannot_take_the_tree_past_max_cpus():
    state = with_children(3, max_cpus=2)
    state.apply(claim_events(state, 1, 2, bounded=True) + claim_events(state, 3, bounded=True))
    assert state.counts[Stage.CLAIMED] == 2


def test_next_part_of_an_array_waits_until_it_can_have_most_of_max_running():
    state = begun(array("true", range(20), max_running=4))
    nodes, throttle = choose(state, 10)
    state.apply(claim_events(state, *(node.id for node in nodes), throttle=throttle))
    offers = []
    for node in nodes:
        state.apply([ending(state, node.id)])
        offers.append(choose(state, 10)[1])
    assert (throttle, offers) == (4, [None] * 8 + [3, 4])


def test_late_stop_of_an_old_try_spares_the_jobs_that_the_new_one_adopted():
    state = with_children(1)
    state.apply([*claim_events(state, 1), reset(cleared=False), {"event": "stop", "owner": FINISH, "try": 1}])
    assert state.nodes[1].after_cancel is None
    state.apply([{"event": "stop", "owner": FINISH, "try": 2}])
    assert state.nodes[1].after_cancel == "stop"


def test_late_stop_of_finish_spares_the_job_of_a_row_that_was_cleared_with_it():
    state = with_children(2)
    fail(state, 1)
    state.apply([*claim_events(state, 2), reset(node=1)])
    state.apply(claim_events(state, 1, owner=Owner("dag", "run", "tree.wave_2", 0)))
    state.apply([{"event": "stop", "owner": FINISH, "try": 1}])
    assert [node.after_cancel for node in state.nodes[1:3]] == [None, "stop"]


def test_retry_of_an_array_takes_up_new_rules_and_spares_items_that_must_not_be_retried():
    state = begun(array("true", "ab"))
    fail(state, 1)
    run(state, 2, "setback", verdict="fail", message="for good")
    state.apply([reset(cleared=False, failed=True, rules={"retries": 1})])
    fail(state, 1)
    assert [node.stage for node in state.nodes[1:]] == [Stage.READY, Stage.FAILED]


def test_row_cleared_on_its_own_does_not_use_up_a_later_clear_of_finish():
    state = with_children(1)
    fail(state, 1)
    state.apply([reset(node=1, with_finish=False)])
    fail(state, 1)
    state.apply([reset()])
    assert state.nodes[1].stage is Stage.READY


def test_clearing_a_row_with_finish_gives_its_node_one_new_budget_not_two():
    state = with_children(2)
    fail(state, 1)
    fail(state, 2)
    since = state.position
    state.apply([reset(node=1)])
    fail(state, 1)
    state.apply([reset(since=since)])
    assert [node.stage for node in state.nodes[1:3]] == [Stage.FAILED, Stage.READY]


def on_journal(tmp_path, work):
    async def run():
        return await work(Site(Settings.parse({}, conn_id="c", conn_type="batch_local", work_dir=str(tmp_path))))

    return asyncio.run(run())


def test_node_weighs_the_cpus_of_all_its_tasks_and_inherits_a_gpu_type_with_its_count(tmp_path):
    settings = Settings.parse(
        {}, conn_id="c", conn_type="batch_local", work_dir=str(tmp_path), defaults={"cpus": 2, "ntasks": 3}
    )
    directory = asyncio.run(begin(Site(settings), THIS.owner, tree("true", spec={"gpus": "a100:1"}))).directory
    state = on_journal(tmp_path, lambda site: Journal.open(site, directory)).state
    asked = [{}, {"ntasks": 4, "gpus": 2}, {"cpus": 5, "gpus": "v100:1"}]
    run(state, 0, children=[parse_work(WORK | {"resources": each}) for each in asked])
    requests = [node.request for node in state.nodes[1:]]
    assert [*map(state.weight_of, requests)] == [6, 8, 15]
    assert [each.resources.arguments()["gpus"] for each in requests] == ["a100:1", 2, "v100:1"]


def test_planning_again_keeps_places_and_appends_what_fits(tmp_path):
    async def work(site):
        journal = await begin(site, THIS.owner, tree("true", max_cpus=3))
        state = journal.state

        async def commit(node, **more):
            await journal.append(*claim_events(state, node))
            await journal.append(ending(state, node, **more))

        await commit(0, children=[WORK, {**WORK, "resources": {"cpus": 3}}, WORK, WORK, WORK])
        plans = [await lifecycle.plan(journal, 2, most=1024)]
        await commit(1)
        await commit(3)
        plans += [await lifecycle.plan(journal, 2, most=1024), await lifecycle.plan(journal, 3, most=1)]
        return [[node.id for node in plan] for plan in plans]

    assert on_journal(tmp_path, work) == [[1, 3, 4], [1, 3, 4, 5], [2]]


def test_writers_that_race_agree_on_one_history(tmp_path):
    async def work(site):
        directory = (await begin(site, THIS.owner, tree("true"))).directory
        journals = [await Journal.open(Site(site.settings), directory) for _ in range(4)]

        async def write(number, journal):
            for step in range(3):
                await journal.append({"event": "plan", "wave": 1, "nodes": [10 * number + step]})

        await asyncio.gather(*(write(*each) for each in enumerate(journals)))
        await asyncio.gather(*(journal.append() for journal in journals))
        return [list(journal.state.plans[1]) for journal in journals]

    first, *others = on_journal(tmp_path, work)
    assert len(first) == 12
    assert others == [first] * 3


def test_journal_of_version_1_opens_whole(tmp_path):
    state = on_journal(tmp_path, lambda site: Journal.open(site, str(VERSION_1))).state
    assert [(node.label, node.stage, node.attempts) for node in state.nodes] == [
        ("#0 split('all.txt')", "committed", 1),
        ("#1 count a", "committed", 1),
        ("#2 count b", "claimed", 2),
        ("#3 merge()", "blocked", 0),
    ]
    assert (state.nodes[1].result, state.nodes[2].request.resources.memory) == (5, 400)
    assert (state.nodes[2].directory, list(state.plans[2])) == ("/work/trees/t/jobs/cccccccccccc", [1, 2])
    entry = {"version": 1, "conn_id": "hpc", "directory": "/work/trees/t", "try_number": 2, "max_tries": 1, "node": 2}
    assert TreeEntry.from_json(entry).to_json() == entry


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("tree.json", json.dumps({"version": 2}), "format version 2"),
        ("journal/1", '[{"event": "new"}]\n', "newer release"),
        ("journal/1", '[{"event": "cl\n', "journal/1 is damaged"),
    ],
)
def test_newer_or_damaged_journal_is_refused_by_name(tmp_path, path, text, message):
    copy = shutil.copytree(VERSION_1, tmp_path / "copy")
    (copy / path).write_text(text)
    with pytest.raises(InvalidInput, match=message):
        on_journal(tmp_path, lambda site: Journal.open(site, str(copy)))
