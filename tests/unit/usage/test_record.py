"""From lines to rows."""

import zlib
from pathlib import Path

import pytest

from airflow_provider_batch._admin import usage
from airflow_provider_batch._admin.usage_rows import rows
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.usage_record import Ending, Role
from tests.unit.usage.records import line

GIB = 2**30
BIG = {"cpus": 8, "memory": "64G", "walltime": "24h"}


def read(*written, conn_type="batch_local", since=0, **more):
    reader = usage.Reader(None, conn_type, since, **more)
    reader.take(b"".join(written))
    return reader.record()


def row_of(*written):
    [row] = rows(read(*written).entries, "task")
    return row


def test_version_1_is_read_as_it_was_written():
    """Never edit the sample."""
    record = read(Path(__file__).with_name("version_1").read_bytes(), conn_type="slurm")
    assert record.warnings == []
    assert [list(row.values()) for row in rows(record.entries, "task")] == [
        ["genomes", "align", 3, 1, 20.0, 0.25, 5.0, 2 * GIB, 64 * GIB, 30.0, 'cpus=2, memory="80G", walltime="2 h"'],
        ["genomes", "score", 2, 0, 4.0, 1.0, 0.0, None, GIB, 30.0, ""],
    ]


def test_attempt_counts_once_and_a_judged_line_beats_a_provisional_one_in_any_order():
    early, late = (line(token="a", hours=each, is_provisional=True, ending=Ending.CANCELLED) for each in (1, 2))
    judged = line(token="a", hours=3)
    for written, hours in {(early, late, early): 2, (judged, late, judged): 3, (late, judged): 3}.items():
        assert (row_of(*written)["jobs"], row_of(*written)["cpu_hours"]) == (1, hours)


def test_any_cut_or_changed_byte_costs_only_its_own_line():
    good, victim = line(hours=2), line(hours=5)
    cuts = [victim[:place] + b"\n" for place in range(1, len(victim) - 1)]
    changes = [victim[:place] + b"\0" + victim[place + 1 :] for place in range(len(victim) - 1)]
    for damaged in (*cuts, *changes, b"\xff\xfe\n", b"1\t%08x\t{\n" % zlib.crc32(b"{")):
        record = read(damaged, good)
        assert (rows(record.entries, "dag")[0]["cpu_hours"], record.damaged) == (2, 1), damaged


def test_lines_of_a_newer_release_are_left_out_by_name():
    assert read(b"2" + line()[1:]).warnings == [
        "Lines of the usage record that are from a newer release, and left out: 1."
    ]


def test_only_this_deployment_this_scheduler_and_this_time_count():
    others = line(deployment="other", at=150), line(conn_type="slurm", at=150), line(at=99), line(at=200)
    assert [each.tally.count for each in read(line(at=100), *others, since=100, until=200).entries] == [1]


def test_rows_by_day_are_in_order_and_others_have_the_largest_first():
    entries = read(line("a", at=86400), line("b", hours=2, at=0), line("b", "other", hours=4, at=86400)).entries
    assert [(row["day"], row["cpu_hours"]) for row in rows(entries, "day")] == [("1970-01-01", 2), ("1970-01-02", 5)]
    assert [(row["dag_id"], row["cpu_hours"]) for row in rows(entries, "dag")] == [("b", 6), ("a", 1)]


def test_efficiency_is_of_the_jobs_whose_cpu_time_is_known():
    assert row_of(line(busy=2, asked=BIG), line(asked=BIG))["cpu_efficiency"] == 0.25


def test_too_many_attempts_are_refused(monkeypatch):
    monkeypatch.setattr(usage, "MOST_ATTEMPTS", 10)
    with pytest.raises(InvalidInput, match="More than 10 jobs"):
        read(line(jobs=11))


SMALL = {"busy": 1.5, "peak": 1600, "asked": BIG}
SUGGESTIONS = {
    "all three": ([line(**SMALL)], 'cpus=2, memory="2G", walltime="2 h"'),
    "the largest job decides": ([line(**SMALL), line(hours=9, busy=7, peak=3000, asked=BIG)], 'memory="3840M"'),
    "it was edited since": (
        [line(**SMALL, at=1), line(**SMALL | {"asked": {"cpus": 2, "memory": "2G", "walltime": "2h"}}, at=2)],
        "",
    ),
    "nothing has succeeded": ([line(**SMALL, ending=Ending.FAILED)], ""),
    "too short to be measured": ([line(**SMALL, hours=0.01)], 'walltime="5 min"'),
    "killed for its memory": (
        [line(**SMALL, at=2), line(peak=10, asked={"memory": "32G"}, ending=Ending.OUT_OF_MEMORY, at=1)],
        'cpus=2, walltime="2 h"',
    ),
    "a chain": ([line(**SMALL, hours=24, ending=Ending.CONTINUED), line(**SMALL)], 'cpus=2, memory="2G"'),
    "ranks": ([line(busy=6, peak=100, asked=BIG | {"ntasks": 4})], 'cpus=2, walltime="2 h"'),
    "pilots": ([line(asked=BIG, role=Role.ITEM), line(**SMALL, hours=20, role=Role.PILOT)], 'walltime="2 h"'),
}


@pytest.mark.parametrize(("written", "expected"), SUGGESTIONS.values(), ids=SUGGESTIONS)
def test_suggested_request(written, expected):
    assert row_of(*written)["suggested_request"] == expected
