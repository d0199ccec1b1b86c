"""Searching, grouping and summing over the nodes of a tree or an array."""

import json
from dataclasses import replace

import pytest

from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.pilots import Pilots
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._tree.history import History
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Failure
from airflow_provider_batch.ui._groups import cause_and_message
from airflow_provider_batch.ui._labels import Shortener
from airflow_provider_batch.ui._node_states import NodeStates
from airflow_provider_batch.ui._sharing import Glimpse
from tests.fake.journals import START, failed, submitted, succeeded
from tests.testbed.trees import array, tree

TASK = Owner("ours", "run", "task")


def shown(view, **search):
    return view.state(**search).json()["tree"]


def found(view, **search):
    return [row["label"] for row in shown(view, **search)["rows"]]


def test_items_are_found_by_index_then_job_id_then_value(view):
    events = [*submitted(TASK, 3, [1, 2]), succeeded(1), failed(2, "no")]
    view.begin("task", array("true", ["Apple", "pear", {"size": 30}, "plum", "3"]), *events)
    assert found(view, find="3") == ["#3 plum", "#1 pear", "#0 Apple", '#2 {"size": 30}', "#4 3"]
    assert found(view, find="#3") == ["#3 plum"]
    assert found(view, find="3_1") == found(view, find="failed") == found(view, in_state="failed") == ["#1 pear"]
    assert found(view, find=" apple ") == ["#0 Apple"]
    assert found(view, find="p", in_state="waiting") == ["#3 plum"]
    assert [found(view, find=odd) for odd in ("#5", "9" * 400, "²", ".*", "\0")] == [[]] * 5
    assert view.state(find="x" * 501).status_code == 422


def test_every_item_is_on_some_page(view):
    view.begin("task", array("true", range(3000)))
    assert found(view, start=2700)[17] == "#2717 2717"
    assert shown(view, start=10**6)["found"] == {"count": 3000, "start": 2950, "page": 50}


def test_a_trees_nodes_are_found_by_their_arguments_which_their_labels_show(view):
    children = [{"function": "m:fit", "args": [{"model": "a" * 80, "seed": seed}]} for seed in range(100)]
    view.begin("task", tree("true"), *submitted(TASK, 1, [0]), succeeded(0, children=children))
    [label] = found(view, find='"seed": 42}')
    assert label.startswith("#43 ")
    assert 'seed": 42' in label


def test_a_search_does_not_tell_a_secret(view):
    own = {"command": "login own-secret", "env": {"KEY": "own-secret"}}
    events = [*submitted(TASK, 1, [0]), succeeded(0, children=[own, {"command": "login shared-secret"}])]
    view.begin("task", tree("true", spec={"env": {"KEY": "shared-secret"}}), *events)
    assert found(view, find="login") == ["#1 login ***", "#2 login ***"]
    assert found(view, find="login o") == found(view, find="login s") == []


@pytest.mark.parametrize(
    "texts",
    [
        [f"/data/{'long/' * 20}sample-{n}/{'same/' * 20}reads" for n in range(50)],
        [json.dumps({"common": "x y z " * 30, "rate": n % 5, "more": "u v " * 30, "seed": n // 5}) for n in range(50)],
        [f"{side * 200}{n}" for n in range(25) for side in "ab"],
    ],
)
def test_short_labels_differ_where_long_values_do(texts):
    labels = list(map(Shortener(texts), texts))
    assert len(set(labels)) == len(texts)
    assert max(map(len, labels)) < 85


def test_failures_are_grouped_by_cause_and_by_message(view):
    ends = [failed(node, f"Traceback\nKeyError: 'k{node}' in /data/{node}") for node in (1, 2, 3)]
    ends += [failed(4, "No licence for hunter2"), failed(5, "No licence for hunter2"), failed(6, "No licence", 2)]
    view.begin("task", array("true", "abcdef", {"env": {"KEY": "hunter2"}}), *submitted(TASK, 1, range(1, 7)), *ends)
    groups = shown(view)["failures"]["groups"]
    assert [(each["count"], each["cause"], each["message"], each["varies"]) for each in groups] == [
        (3, "exit code 1", "KeyError: 'k1' in /data/1", True),
        (2, "exit code 1", "No licence for ***", False),
        (1, "exit code 2", "No licence", False),
    ]
    assert found(view, like=groups[1]["first"]) == ["#3 d", "#4 e"]


@pytest.mark.parametrize(
    ("message", "cause", "told"),
    [
        ("Grid Engine job 1 ran out of memory on n1 (1G of 1G). Its files are in /a.", "out_of_memory", ""),
        ("Slurm job 1 ran out of time on n1: the limit. Nothing is in stderr (/a).", "walltime", "the limit."),
        ("Slurm job 1 was killed by SIGSEGV. stderr (/a): 1%\r\x1b[31m2%\x1b[m", "signal", "2%"),
        (
            "Slurm job 1_2 ended normally, but its item fails. No JSON.",
            None,
            "Its job ended normally, but its item fails. No JSON.",
        ),
    ],
)
def test_a_groups_message_leaves_the_job_out(message, cause, told):
    assert cause_and_message(Failure(message, "fail", cause))[1] == told


def test_waiting_nodes_say_why(view):
    spawned = {"children": [{"command": "a"}, {"command": "b"}], "follow_on": {"command": "c"}}
    events = [*submitted(TASK, 1, [0]), succeeded(0, **spawned), *submitted(TASK, 2, [1])]
    view.begin("task", tree("true", max_cpus=1), *events)
    assert [(each["count"], each["message"]) for each in shown(view)["waits"]["groups"]] == [
        (1, "The task's max_cpus=1 allows no more at once."),
        (1, "It is a follow-on, and waits until the jobs before it have succeeded."),
    ]


def test_totals_and_charts_count_failed_attempts_too(view):
    ends = [
        succeeded(1, ended=START + 30, wall_time=20, cpu_time=15, peak_memory=10 * MIB),
        failed(2, "no", ended=START + 59, wall_time=39, cpu_time=3, peak_memory=70 * MIB),
    ]
    view.begin("task", array("true", "ab", {"memory": "100M"}), *submitted(TASK, 1, [1, 2]), *ends)
    page = shown(view, totals=True)
    assert page["totals"] == {
        "attempts": 2,
        "cpu_time": 18,
        "wall_time": 59,
        "queue_time": 30,
        "peak_memory": 70 * MIB,
        "asked_memory": 100 * MIB,
        "is_peak_a_pilots": False,
    }
    chart = page["over_time"]
    assert chart["queued"] == [2] * 10 + [1] * 10 + [0] * 40
    assert chart["running"] == [0] * 10 + [1] * 10 + [2] * 10 + [1] * 29 + [0]
    assert (chart["succeeded"].index(1), chart["failed"].index(1)) == (30, 59)
    assert [row["label"] for row in page["slowest"]] == found(view, slowest=True) == ["#1 b", "#0 a"]


def test_a_journal_of_the_first_release_has_totals_and_no_chart(view):
    view.begin("task", array("true", "a"), *submitted(TASK, 1, [1]), succeeded(1, wall_time=5))
    page = shown(view, totals=True)
    assert (page["totals"]["wall_time"], page["totals"]["queue_time"], page["over_time"]) == (5, None, None)


@pytest.mark.parametrize("is_array", [True, False])
def test_cancel_all_fails_what_is_left_until_a_clear_which_keeps_what_had_succeeded(view, is_array):
    children = {} if is_array else {"children": [{"command": "a"}] * 2}
    first = int(is_array)
    seed = array("true", "abc", retries=5) if is_array else tree("true", retries=5)
    events = [*submitted(TASK, 1, [first]), succeeded(first, **children), *submitted(TASK, 2, [first + 1])]
    directory = view.begin("task", seed, *events).directory

    def counts_after(*events):
        async def append(site):
            await (await Journal.open(site, directory)).append(*events)

        view.on_site(append)
        view.press("release", None)  # after a press, the files are read anew
        return shown(view)["counts"]

    assert view.press("cancel", None).json()["ok"]
    assert counts_after(failed(first + 1, "killed", verdict="retry")) == {"succeeded": 1, "failed": 2}
    retry = {"event": "reset", "owner": "o", "try": 2, "cleared": False, "failed": True, "since": 0}
    assert counts_after(retry) == {"succeeded": 1, "failed": 2}
    assert counts_after(retry | {"cleared": True}) == {"succeeded": 1, "waiting": 2}


def test_items_wait_their_turn_once_a_pilot_has_taken_one_whatever_the_scheduler_has_said(view):
    intent, claim = submitted(TASK, 1, [-1])
    pilots = {"pilots": {"round": 0, "weight": 1}}
    offer = {"event": "offer", "first": 0, "chunks": [[1, 2]]}
    entry = view.begin("task", array("true", "ab", pilots=Pilots()), offer, intent, claim | pilots)
    history = view.on_site(lambda site: Journal.open(site, entry.directory, History)).state
    assert NodeStates(history, Glimpse(), {})(history.nodes[2])[1].startswith("No pilot has started.")
    assert NodeStates(history, Glimpse(), {1: "1_0"})(history.nodes[2]) == (
        "waiting",
        "It waits for its turn in a pilot.",
    )


def test_a_stopped_tree_shows_no_node_as_running_or_waiting(view):
    events = [*submitted(TASK, 1, [0]), succeeded(0, children=[{"command": "a"}] * 2), *submitted(TASK, 2, [1])]
    view.begin("task", tree("true"), *events, {"event": "stop", "owner": "o", "try": 1})
    assert (shown(view)["state"], shown(view)["counts"]) == ("stopped", {"succeeded": 1, "stopped": 2})


def test_a_tree_whose_journal_is_gone_shows_what_airflow_has_recorded(view):
    view.entries[TASK] = replace(view.begin("task", tree("true")), directory="/nowhere")
    view.records.xcoms["task"] = {"job": {"job_id": "7", "reason": "It failed. stderr (/a): a-secret"}}
    page = view.state().json()
    assert "There is no journal in /nowhere" in page["problem"]
    assert (page["recorded"]["Job"], page["recorded"]["Why"]) == ("7", "It failed.")
