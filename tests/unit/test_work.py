"""What counts as a job's work, and the stored forms of references and entries."""

import inspect
import json
import random
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG

import airflow_provider_batch
from airflow_provider_batch import BatchJobOperator, InvalidInput, JobSpec, cluster_file
from airflow_provider_batch._model import work
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.references import maker_of, parse_reference
from airflow_provider_batch._staging import reuse_entries
from airflow_provider_batch._staging.reuse_entries import Entry, LastRun
from airflow_provider_batch.decorators import batch as decorators
from airflow_provider_batch.operators._job import BaseJobOperator

SAMPLES = Path(__file__).with_name("reuse_v1")
PAYLOADS = ("command", "script", "local_script", "submit_file", "local_submit_file", "dag_file", "local_dag_file")


def pinned(path, identity="1:1.0"):
    return cluster_file(path) | {"identity": identity}


# For each argument, values that all differ as work. The first is that of the job which is changed.
VALUES = {
    "command": [
        ["cat", pinned("/a"), "-n", pinned("/b")],
        "cat",
        ["cat"],
        ["cat", "/a", "-n", "/b"],
        ["cat", pinned("/b"), "-n", pinned("/a")],
        ["cat", pinned("/a"), pinned("/b"), "-n"],
        ["cat", pinned("/a", "1:1.000000001"), "-n", pinned("/b")],
        ["cat", pinned("/a", "2:1.0"), "-n", pinned("/b")],
    ],
    **{name: ["/x", "/y"] for name in PAYLOADS[1:]},
    "args": [["1", "2"], ["2", "1"], ["1 2"], [pinned("/a")]],
    "macros": [{"a": "1"}, {"a": "2"}, {"b": "1"}, {"a": pinned("/a")}],
    "env": [
        {"A": "1"},
        {"A": "2"},
        {"B": "1"},
        {},
        {"A": pinned("/c")},
        {"B": pinned("/c")},
        {"A": [pinned("/c")]},
        {"A": []},
    ],
    "setup": [None, "a", "b"],
    "cwd": [None, "/x", "/y"],
    "options": [{}, {"qos": "a"}, {"qos": "b"}],
    "files": [{}, {"f": "1"}, {"f": "2"}, {"g": "1"}],
    "container": [None, "/i.sif", pinned("/i.sif"), pinned("/i.sif", "9:9.0"), "docker://python"],
    "inputs": [{}, {"/a": "a"}, {"/a": "b"}],
    "outputs": [{}, {"/a": "a"}, {"/a": "b"}],
    "produces": [None, "a", "b", ["a"], {"k": "a"}],
    "requirements": [(), ["a==1"], ["a==2"]],
    "python": [(), ["python3.9"]],
    **{name: [None, 1, 2] for name in ("cpus", "gpus", "nodes", "ntasks")},
    "ntasks_per_node": [None, 2, 3],
    "exit_codes": [{}, {3: "success"}, {3: "skip"}],
}
NO_DIFFERENCE = {
    "memory": "1G",
    "disk": "1G",
    "walltime": "1h",
    "partition": "p",
    "account": "a",
    "priority": 1,
    "sites": "s",
    "exclude_sites": "t",
    "held_timeout": 5,
    "queue_timeout": 5,
    "on_lost": "wait",
    "escalate": {"memory": 2},
    "publish": "/to",
    "name": "n",
    "task_env": {"A": "9"},
}


def key(contents=None, conn_id="hpc", **arguments):
    return work.key_of(work.parts_of(JobSpec(**arguments), conn_id, contents or {}))


def test_every_argument_is_classed_as_work_or_not():
    public = [getattr(airflow_provider_batch, name) for name in airflow_provider_batch.__all__]
    operators = [each for each in (*public, *vars(decorators).values()) if inspect.isclass(each)]
    classes = {base for each in operators if issubclass(each, BaseJobOperator) for base in each.__mro__}
    ours = [
        each for each in classes if each.__module__.startswith("airflow_provider_batch") and "__init__" in vars(each)
    ]
    arguments = {name for each in ours for name in inspect.signature(each.__init__).parameters} - {"self", "kwargs"}
    assert arguments | {each.name for each in fields(JobSpec)} == {*work.WORK, *work.NOT_WORK}
    assert not {*work.WORK} & {*work.NOT_WORK}
    assert VALUES.keys() == {*work.WORK} - {"items", "conn_id"}


@pytest.mark.parametrize("name", VALUES)
def test_a_change_to_any_part_of_the_work_is_a_miss_and_no_other_is(name):
    chance = random.Random(name)
    payload = name if name in PAYLOADS else {"args": "script", "macros": "submit_file"}.get(name, "command")
    free = [each for each in VALUES if each not in (*PAYLOADS, "args", "macros", name)]
    free = free if payload in ("command", "script", "local_script") else ["cwd", "options", "cpus", "exit_codes"]
    for _ in range(10):
        job = {payload: VALUES[payload][0]} | {each: chance.choice(VALUES[each]) for each in free}
        keys = [key(**job | {name: value}) for value in VALUES[name]]
        assert len(set(keys)) == len(keys)
        assert key(**job | {name: VALUES[name][0]} | dict(chance.sample(sorted(NO_DIFFERENCE.items()), 5))) == keys[0]


def test_connection_contents_and_all_of_an_item_count():
    keys = [
        key(command="a"),
        key(command="a", conn_id="b"),
        *(key({"the input a": each}, command="a") for each in "12"),
    ]
    items = [
        "a",
        "b",
        ["a"],
        {"a": 1, "b": 2},
        {"b": 2, "a": 1},
        "/a",
        pinned("/a"),
        pinned("/b"),
        pinned("/a", "2:1.0"),
    ]
    items += [pinned("/a") | {"pickle": {"at": at}} for at in (0, 9)]
    keys += [work.item_keys(shared, item, index)[0] for shared in keys[:2] for item in items for index in (None, 0, 1)]
    assert len(set(keys)) == len(keys)
    made_by = {"made_by": {"run_id": "another"}}
    assert work.item_keys("", pinned("/a") | made_by, None) == work.item_keys("", pinned("/a"), None)
    assert key(command=["a", pinned("/a") | made_by]) == key(command=["a", pinned("/a")])


def test_samples_of_version_1_are_read_and_still_found():
    reference = json.loads((SAMPLES / "reference.json").read_text())
    assert parse_reference(reference) == reference
    assert maker_of(reference) == "task 'align' (map index 2) of run 'monday' of DAG 'genomes'"
    entry = reuse_entries._parse(Entry, (SAMPLES / "entry").read_bytes())
    assert (entry.value[0].products, entry.value[0].result) == (reference, {"reads": 7})
    assert (entry.source.owner, entry.source.job_id) == (Owner("genomes", "monday", "align", 2), "227")
    job = {"command": ["align", pinned("/data/c.fq")], "produces": "out.bam"}
    notes = reuse_entries._parse(LastRun, (SAMPLES / "notes").read_bytes())
    assert key(**job) == work.key_of(notes.parts) == entry.key


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"produces": "/data/out"}, "only relative paths"),
        ({"produces": ["a", "../b"]}, "only relative paths"),
        ({"produces": ""}, "only relative paths"),
        ({"produces": []}, "from 1 to 1000"),
        ({"produces": {"result": "a"}}, "the key 'result'"),
        ({"produces": 7}, "not int"),
        ({"publish": "results"}, "starts with / or ~/"),
        ({"setup": [cluster_file("/env.sh")]}, "setup cannot hold a reference"),
        ({"command": ["cat", None]}, "only with produces"),
        ({"command": ["cat", {"txt": cluster_file("/a")}]}, "as in step.output..txt."),
        ({"reuse": "false"}, "True or False"),
        ({"command": ["cat", [cluster_file("/a"), None]]}, "not list"),
        ({"command": ["cat", [cluster_file("/" + "a" * 200)] * 10_000]}, "in env, where it arrives as a file"),
    ],
)
def test_bad_argument_is_named(arguments, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        JobSpec(**{"command": "true"} | arguments)


def test_reference_in_an_f_string_is_refused_and_its_path_is_not():
    with DAG("dag"):
        made = BatchJobOperator(task_id="made", command="true", produces={"txt": "out"})
        user = BatchJobOperator(task_id="user", command="true")
    context = {"task_instance": SimpleNamespace(xcom_pull=lambda **_: None)}
    for text in (f"cat {cluster_file('/a')}", f"cat {made.output}", f"cat {made.output['txt']}"):
        with pytest.raises(InvalidInput, match="has turned a reference into text"):
            user.render_template(text, context)
    assert user.render_template(f"{made.output['result']} {cluster_file('/a')['path']}", context) == "None /a"
