"""A parser gives the right answer or raises Outage. It never takes damage for a shorter list."""

import json
import re

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_provider_batch._schedulers.slurm import cli_output, rest_output, rest_session, states
from tests.unit.damage import BANNERS, OUTAGE, answer, odd_text, seeded, with_lines
from tests.unit.slurm.test_output import ACCOUNTING, NOW, QUEUE, recorded

TABLES = pytest.mark.parametrize(
    ("name", "table", "parse"),
    [("squeue.txt", QUEUE, cli_output.queue_records), ("sacct.txt", ACCOUNTING, cli_output.accounting_records)],
    ids=["squeue", "sacct"],
)
ANSWERS = pytest.mark.parametrize(
    ("name", "parse"),
    [("rest_queue.json", rest_output.queue_record), ("rest_accounting.json", rest_output.accounting_record)],
)


def rows_of(name, table):
    return re.findall(f"(?:.*?~=~){{{len(table.fields)}}}\n", recorded(name), re.DOTALL)[:4]


@TABLES
def test_table_cut_anywhere_inside_a_row_is_an_outage(name, table, parse):
    first, second, *_ = rows_of(name, table)
    cut = [
        text[:end]
        for text, start in ((first, 0), (first + second, len(first)))
        for end in range(start + 1, len(text) - 1)
    ]
    assert [text for text in cut if answer(parse, table, text) != OUTAGE] == []


@TABLES
@seeded
@given(st.data())
def test_banners_change_nothing_and_other_lines_at_worst_make_an_outage(name, table, parse, data):
    rows = rows_of(name, table)
    right = parse(table, "".join(rows))
    assert parse(table, with_lines(data, rows, st.sampled_from(BANNERS))) == right
    assert answer(parse, table, with_lines(data, rows, odd_text)) in (right, OUTAGE)


@TABLES
@seeded
@given(st.data(), odd_text.filter(lambda text: "~=" not in text and "=~" not in text))
def test_any_text_in_any_field_is_read_or_an_outage(name, table, parse, data, text):
    fields = rows_of(name, table)[0].split("~=~")
    position = data.draw(st.integers(0, len(table.fields) - 1))
    fields[position] = text
    found = answer(parse, table, "~=~".join(fields))
    if table.fields[position] == "Comment":
        assert [record.comment for record in found] == [text]
    if found != OUTAGE and position:
        assert states.status_of(found[0], "1", NOW).job_id == "1"


@TABLES
@pytest.mark.parametrize(
    "text",
    [
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n",
        "   227      main     wrap    batch  R       0:01      1 c1\n",
        "227_[1-4]|wrap|PENDING\n",
        '{\n  "jobs": [\n',
    ],
)
def test_list_in_a_sites_own_form_is_not_an_empty_one(name, table, parse, text):
    assert answer(parse, table, text) == OUTAGE


@TABLES
def test_banner_that_runs_into_an_id_does_not_hide_the_job(name, table, parse):
    assert answer(parse, table, "no newline" + recorded(name)) == OUTAGE


def places(value):
    """Each container and key within a JSON value."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@ANSWERS
def test_job_with_any_one_value_of_another_type_is_read_or_an_outage(name, parse):
    [job] = [each for each in rest_output.loads(recorded(name))["jobs"] if each["name"] == "exit3"]
    answers = set()
    for parent, key in places(job):
        right = parent[key]
        for parent[key] in (None, 5, "x", [], {}, [5], right):
            record = answer(parse, job)
            answers.add(record if record == OUTAGE else states.status_of(record, "1", NOW).state)
    assert {OUTAGE, "failed"} <= answers and "succeeded" not in answers


@seeded
@given(st.integers(0, 5000), st.sampled_from([200, 500, 502]))
def test_reply_of_slurmrestd_that_is_cut_short_is_an_outage(length, code):
    text = '{"meta": {}, ' + recorded("rest_queue.json")[1:length]
    assert answer(rest_session._read, httpx.Response(code, text=text), "slurmrestd") == OUTAGE
    assert rest_output.exit_codes(text) == {}


@pytest.mark.parametrize("body", ["{}", '{"jobs": null}', '{"jobs": {}}', '{"jobs": ["7"]}'])
def test_reply_without_its_list_is_not_an_empty_one(body):
    assert answer(rest_output.items, json.loads(body), "jobs") == OUTAGE
