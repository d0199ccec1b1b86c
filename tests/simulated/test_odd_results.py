"""One bad value fails one item, by name. Results pass through Airflow's own serialiser here."""

import json

import pytest

from tests.fake.scripted_nodes import Script
from tests.simulated.cases import ARRAY, JOB, TREE

UNFIT_FOR_XCOM = {
    '"a\\u0000b"': "a NUL character",
    '{"\\ud800": 1}': "half of a surrogate pair",
    '[{"__classname__": "os.system"}]': "__classname__",
    '{"__id__": 1}': "__id__",
    '{"__type": "set", "__var": [1]}': "__type and __var",
    str(2**64): "more than 64 bits",
    str(-(2**63) - 1): "more than 64 bits",
}
UNUSABLE = {
    "[" * 201 + "]" * 201: "more than 200 levels deep",
    '{"a":' * 975 + "1" + "}" * 975: "more than 200 levels deep",
    "[" * 100_000: "more than 200 levels deep",
    "9" * 5000: "is not JSON",
    "NaN": "not a finite number",
}


def each_of(table):
    return pytest.mark.parametrize(("text", "cause"), table.items(), ids=[text[:20] for text in table])


@each_of(UNFIT_FOR_XCOM | UNUSABLE)
def test_odd_result_fails_its_item_alone_and_a_clear_runs_only_that(world, text, cause):
    world.nodes.scripts["b"] = Script(result_text=text)
    [run] = ARRAY.start(world)
    [error] = world.finish(run).errors
    assert str(error).startswith("1 of 2 items failed.\n#1 b: ")
    assert cause in str(error)
    del world.nodes.scripts["b"]
    run.last.clear()
    assert (world.finish(run).result, len(world.nodes.starts["a"])) == (["a", "b"], 1)


@pytest.mark.parametrize(("case", "work"), [(JOB, "a"), (TREE, "merge")], ids=["job", "tree"])
@each_of(dict([*UNFIT_FOR_XCOM.items()][::3] + [*UNUSABLE.items()][:2]))
def test_odd_result_of_a_task_fails_it_by_name_with_no_retry(world, case, work, text, cause):
    world.nodes.scripts[work] = Script(result_text=text)
    [run] = case.start(world)
    [error] = world.finish(run).errors
    assert cause in str(error)


def test_value_that_no_xcom_takes_is_carried_from_node_to_node(world):
    odd = ["a\0\ud800", {"__classname__": 2**70}]
    world.nodes.scripts |= {"a": Script(result=odd), "merge": Script(result=lambda results: results[0] == odd)}
    [run] = TREE.start(world)
    assert world.finish(run).result is True


def test_deepest_and_largest_values_arrive_as_they_are(world):
    deep, large = "[" * 200 + "]" * 200, json.dumps({"__type": 2**64 - 1, "text": "x" * 500_000})
    world.nodes.scripts |= {"a": Script(result_text=deep), "b": Script(result_text=large)}
    [run] = ARRAY.start(world)
    assert world.finish(run).result == [json.loads(deep), json.loads(large)]


def test_large_results_reach_a_follow_on_whole(world):
    world.nodes.scripts |= {name: Script(result=name * 100_000) for name in "ab"}
    [run] = TREE.start(world)
    assert world.finish(run).result == f"{'a' * 100_000}+{'b' * 100_000}"


def test_result_that_is_not_pushed_need_not_fit_an_xcom(world, case):
    world.nodes.scripts |= {"a": Script(result=2**70), "merge": Script(result=2**70)}
    [run] = case.start(world, do_xcom_push=False)
    assert world.finish(run).state == "success"


def test_odd_name_of_a_program_reaches_no_log_or_xcom(world):
    world.nodes.scripts["root"] = Script(children=["a\udc80 b"])
    [run] = TREE.start(world)
    assert list(world.finish(run).xcoms["statistics"]) == ["root", "a?"]
