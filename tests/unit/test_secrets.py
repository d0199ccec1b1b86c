"""Hiding what a job was given. tests/airflow has the whole way, from a variable to the task log."""

import json
from dataclasses import replace

import pytest

from airflow_provider_batch import InvalidInput
from airflow_provider_batch._jobs.logs import last_lines
from airflow_provider_batch._model.result import parse_result
from airflow_provider_batch._model.secrets import Secrets
from airflow_provider_batch._transport.files import Content
from airflow_provider_batch._tree.spawn import parse_spawn
from airflow_provider_batch._tree.state import TreeState
from tests.testbed.trees import tree

TOKEN = "0123456789abcdef" * 10


@pytest.mark.parametrize(
    ("secret", "text", "shown"),
    [
        ("hunter2 ", "it is hunter2", "it is ***"),
        ("first line\r\nsecond line", "[stdout] second line", "[stdout] ***"),
        ('grü"ße!', json.dumps(['grü"ße!'], ensure_ascii=False), '["***"]'),
        ('grü"ße!', json.dumps(['grü"ße!']), '["***"]'),
        ("{\nhunter2\n}", "{ 1 }", "{ 1 }"),
    ],
)
def test_secret_is_hidden_as_it_is_printed(secret, text, shown):
    assert Secrets([secret]).hide(text) == shown


@pytest.mark.parametrize("parse", [parse_result, parse_spawn])
def test_complaint_about_a_jobs_file_quotes_none_of_it(parse):
    with pytest.raises(InvalidInput, match="not JSON") as complaint:
        parse(f"token={TOKEN}".encode(), "/the/file")
    assert TOKEN[:8] not in str(complaint.value)


@pytest.mark.parametrize(("data", "shown"), [(b"cdef was refused", "was refused"), (b"cdef a\nb", "b"), (b" ", "")])
def test_end_of_a_file_leaves_out_what_the_read_cut_in_two(data, shown):
    assert last_lines(Content(data, 5000)) == shown


def test_tree_hides_the_secrets_of_its_start_and_of_later_tries():
    seed = tree(f"TOKEN={TOKEN} login")
    state = TreeState(replace(seed.definition, secrets=(TOKEN,)))
    reset = {"event": "reset", "owner": "o", "try": 2, "cleared": True, "failed": False, "since": 0}
    refusal = {"event": "refusal", "nodes": [0], "verdict": "fail", "message": f"{TOKEN} or rotated"}
    state.apply([seed.first, {**reset, "secrets": ["rotated"]}, refusal])
    [root] = state.nodes
    assert (root.label, root.kind, root.failure.message) == ("#0 TOKEN=*** login", "TOKEN=***", "*** or ***")
