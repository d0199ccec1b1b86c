"""A parser gives the right answer or raises Outage. It never takes damage for a shorter list."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_provider_batch._schedulers.htcondor import cli, events
from tests.unit.damage import BANNERS, OUTAGE, answer, odd_text, seeded, with_lines

RECORDED = Path(__file__).with_name("recorded") / "23.9.6"
ATTRIBUTES = (RECORDED / "attributes.txt").read_text().split()
TOOLS = pytest.mark.parametrize("tool", ["condor_q", "condor_history"])
EVENTS = [
    "009 (001.002.000) 2026-12-27 12:08:53 Job was aborted.\n\tvia condor_rm (by user batch)\n...\n",
    "005 (001.000.000) 12/27 12:08:53 Job terminated.\n\t(1) Normal termination (return value 13)\n\n\tCpus\n...\n",
    "005 (1234.011.000) 2026-12-27 12:08:53 Job terminated.\n\t(0) Abnormal termination (signal 11)\n...\n",
]
ENDINGS = [
    {"ClusterId": 1, "ProcId": 2, "JobStatus": 3, "RemoveReason": "via condor_rm (by user batch)"},
    {"ClusterId": 1, "ProcId": 0, "JobStatus": 4, "ExitCode": 13},
    {"ClusterId": 1234, "ProcId": 11, "JobStatus": 4, "ExitBySignal": True, "ExitSignal": 11},
]


def rows_of(tool):
    return [f"{row}\n" for row in (RECORDED / f"{tool}.txt").read_text().split("\n") if row]


def parse(text):
    return answer(cli.parse_ads, text, ATTRIBUTES)


@TOOLS
def test_ad_that_lacks_its_start_or_its_end_is_an_outage(tool):
    first, second, *_ = rows_of(tool)
    parts = [part for cut in range(1, len(second) - 1) for part in (second[:cut], second[cut:])]
    assert [part for part in parts if (parse(part), parse(first + part)) != (OUTAGE, OUTAGE)] == []


@TOOLS
@seeded
@given(st.data())
def test_banners_change_nothing_and_other_lines_at_worst_make_an_outage(tool, data):
    rows = rows_of(tool)
    right = cli.parse_ads("".join(rows), ATTRIBUTES)
    assert parse(with_lines(data, rows, st.sampled_from(BANNERS))) == right
    assert parse(with_lines(data, rows, odd_text)) in (right, OUTAGE)


@TOOLS
@seeded
@given(st.integers(1, len(ATTRIBUTES) - 2), odd_text)
def test_any_text_in_any_attribute_is_read_or_an_outage(tool, position, text):
    fields = rows_of(tool)[0].split("\x1f")
    fields[position] = '"' + text.replace('"', '\\"') + '"'
    found = parse("\x1f".join(fields))
    assert found == OUTAGE or [ad[ATTRIBUTES[position]] for ad in found] == [text]
    fields[position] = text
    assert len(found := parse("\x1f".join(fields))) == 1 or found == OUTAGE


@pytest.mark.parametrize(
    "text", [" ID      OWNER   SUBMITTED\n 12.0 batch 12/27\n", "Total for query: 1 jobs\n", "ClusterId = 12\n"]
)
def test_list_in_another_form_is_not_an_empty_one(text):
    assert parse(text) == OUTAGE


def test_event_log_that_is_cut_anywhere_gives_only_its_whole_events():
    text = "".join(EVENTS)
    for cut in range(len(text) + 1):
        for part in (text[:cut], text[cut:]):
            whole = [ending for event, ending in zip(EVENTS, ENDINGS, strict=True) if event.rstrip() in part]
            assert list(events.final_ads(part)) == whole
