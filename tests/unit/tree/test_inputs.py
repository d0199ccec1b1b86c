"""What users hand to trees and arrays."""

import importlib

import pytest

from airflow_provider_batch import InvalidInput
from airflow_provider_batch._staging.python.shipment import Shipment
from airflow_provider_batch._tree.nodes import label_of
from airflow_provider_batch._tree.spawn import parse_spawn
from tests.testbed.trees import array
from tests.unit.python.folder import DagFolder


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nonsense", "not JSON"),
        ("[]", "an object with one key"),
        ('{"chlid": {}}', "Did you mean 'child'"),
        ('{"child": {}}', 'either "command" or "function"'),
        ('{"child": {"command": ""}}', "command is empty"),
        ('{"child": {"command": 3}}', "must be a list"),
        ('{"child": {"command": "x", "memroy": "1G"}}', "Did you mean 'memory'"),
        ('{"child": {"command": "x", "resources": {"memory": "lots"}}}', "not a size"),
        ('{"child": {"command": "x", "env": {"A B": "1"}}}', "env name"),
        ('{"child": {"function": "f; true"}}', "module:name"),
        ('{"child": {"function": "m:f", "args": [NaN]}}', "not a finite number"),
        ('{"follow_on": {"command": "y"}}', "only one follow-on"),
    ],
)
def test_malformed_spawn_line_is_named(line, message):
    with pytest.raises(InvalidInput, match=f"line 3: .*{message}"):
        parse_spawn(f'{{"follow_on": {{"command": "x"}}}}\n\n{line}\n'.encode(), "spawn")


def test_spawn_file_from_windows_reads_like_a_clean_one():
    clean = '{"child": {"command": ["a", 1], "memory": "1G"}}\n{"message": "é"}\n'
    spawn = parse_spawn(clean.encode(), "spawn")
    assert (spawn.children, spawn.messages) == ([{"command": ["a", "1"], "resources": {"memory": 1024}}], ["é"])
    assert parse_spawn(clean.replace("\n", "\r\n").rstrip().encode("utf-8-sig"), "spawn") == spawn


@pytest.mark.parametrize(
    ("work", "label"),
    [
        ({"function": "m:split", "args": ["/data/a.txt", [1]], "kwargs": {"n": 2}}, "split('a.txt', …, n=2)"),
        ({"command": "/opt/bin/fit  --fast\n/data/x"}, "fit --fast x"),
        ({"command": "x", "name": "n" * 60}, "n" * 47 + "…"),
    ],
)
def test_labels_are_short_and_telling(work, label):
    assert label_of(work) == label


@pytest.mark.parametrize("item", [{1, 2}, "a\0b", "x" * 200_000], ids=["set", "nul", "long"])
def test_item_that_cannot_be_a_variable_is_named(item):
    with pytest.raises(InvalidInput, match=r"items\[1\]"):
        array("true", ["fine", item])


def test_root_is_shipped_with_the_neighbours_that_it_imports_and_nothing_else(tmp_path, monkeypatch, request):
    sources = {
        "lab/__init__.py": "",
        "lab/steps.py": "import json\nfrom . import maths\ndef root(job):\n    import late\n",
        "lab/maths.py": "from .deep.tools import x\n",
        "lab/deep/tools.py": "x = 1\n",
        "late.py": "",
    }
    folder = DagFolder(tmp_path)
    folder.write({**sources, "unrelated.py": "", "lab/unused.py": ""})
    request.addfinalizer(folder.forget_modules)  # other tests have a package of this name
    monkeypatch.syspath_prepend(tmp_path)
    assert Shipment(importlib.import_module("lab.steps").root, is_root=True).modules() == sources
