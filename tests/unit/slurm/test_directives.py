from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._schedulers.slurm import directives, notation
from airflow_provider_batch._schedulers.slurm.nodes import Node, can_spare

seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("#SBATCH --mem=1G --time 5 # why", {"mem": "1G", "time": "5"}),
        (
            "#SBATCH -c4 -J 'a # b' -Hp short",
            {"cpus-per-task": "4", "job-name": "a # b", "hold": None, "partition": "short"},
        ),
        ("#SBATCH --part=a\n\n# note\n#SBATCH -p b", {"partition": "b"}),
        ("#SBATCH --nice --exclusive=user", {"nice": None, "exclusive": "user"}),
        ("#SBATCH --mail-type=END\n#SBATCH --mail-type=FAIL", {"mail-type": "END,FAIL"}),
        ("#SBATCH --container-image ubuntu --plugin-flag", {"container-image": "ubuntu", "plugin-flag": None}),
        ("##SBATCH -H\n # SBATCH -H\n #SBATCH -H\nset -e\n#SBATCH -H", {}),
    ],
)
def test_directives_are_read_in_each_form(lines, options):
    assert directives.parse(f"#!/bin/bash\n{lines}\ntrue\n").options == options


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (" \n", "is empty"),
        ("#SBATCH -t 5\ntrue", "must name an interpreter"),
        ("#!/bin/sh\n#SBATCH -n1\n#SBATCH hetjob", "line 3: heterogeneous"),
        ("#!/bin/sh\n#SBATCH -J my job", "line 2: 'job' is not an sbatch option"),
        ("#!/bin/sh\n#SBATCH -J 'open", "never closed"),
        ("#!/bin/sh\n#SBATCH --time", "needs a value"),
    ],
)
def test_bad_script_is_explained(script, words):
    with pytest.raises(InvalidInput, match=words):
        directives.parse(script)


@seeded
@given(st.text(st.characters(exclude_characters="\0\n\r")))
def test_written_value_stays_one_value(text):
    assert directives.parse(f"#!/bin/sh\n{directives.write('comment', text)}\n").options == {"comment": text}


@pytest.mark.parametrize(
    ("text", "minutes"),
    {
        "90": 90,
        "01:00": 1,
        "1:01": 2,
        "2:03:00": 123,
        "0-1": 60,
        "1-2:03": 1563,
        "1-0:0:1": 1441,
        "0": 0,
        "UNLIMITED": 0,
    }.items(),
)
def test_time_is_read_in_slurms_units(text, minutes):
    assert notation.parse_time(text) == (timedelta(minutes=minutes) or None)


def test_memory_is_mebibytes_rounded_up():
    assert [notation.parse_memory(text) for text in ("100", "1k", "2G", "2gb", "1T")] == [100, 1, 2048, 2048, 2**20]


def test_array_has_steps_and_a_throttle():
    assert notation.parse_array("9,0-7:3,3%2") == ((0, 3, 6, 9), 2)


@pytest.mark.parametrize("text", ["", "3-1", "1-5:0", "1%x", "a", "0-4000000000"])
def test_bad_array_is_refused(text):
    with pytest.raises(InvalidInput, match="--array"):
        notation.parse_array(text)


@seeded
@given(st.sets(st.integers(0, 60), min_size=1))
def test_folded_indexes_unfold(indexes):
    assert notation.unfold(f"7_[{notation.format_indexes(indexes)}%3]") == [f"7_{index}" for index in sorted(indexes)]


def test_output_pattern_is_expanded():
    job = {"cwd": "/w", "job_id": "7_3", "raw_id": "9", "name": "md", "user": "u"}
    assert notation.expand_path("%x/%u-%A-%3a-%j-%%j.%N", node="c1.lan", **job) == "/w/md/u-7-003-9-%j.c1"
    assert notation.expand_path("%N", node=None, **job) is None
    assert notation.expand_path("/o\\%j", node=None, **job) == "/o%j"


@pytest.mark.parametrize(
    ("other", "options", "expected"),
    [
        ({}, {}, True),
        ({"state": "IDLE+DRAIN"}, {}, False),
        ({"memory": 1}, {}, False),
        ({"gres": ""}, {}, False),
        ({"partitions": ["b"]}, {}, False),
        ({}, {"exclude": "c[01-02]"}, False),
        ({}, {"nodes": "2"}, False),
    ],
)
def test_node_is_spared_only_when_it_has_an_equal(other, options, expected):
    like = {"state": "IDLE", "partitions": ["a"], "features": [], "cpus": 4, "memory": 8, "gres": "gpu:1"}
    nodes = [Node("c01", **like), Node("c02", **{**like, **other})]
    assert can_spare(["c01"], {"exclude": "c01", **options}, nodes) is expected
