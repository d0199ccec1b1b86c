"""The whole table of how a job's end is judged."""

from dataclasses import replace

import pytest

from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.judge import FileSizes, NotYet, judge
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._model.status import Cause, JobStatus, State

RULES = Rules.parse(exit_codes={3: "skip", 4: "fail"})
ZERO = ExitRecord(0, None, False, 1, 2, "c1", "", result_bytes=5, spawn_bytes=0)
WHOLE, SHORT = FileSizes(5), FileSizes(2)
RUNNING, SUCCEEDED = JobStatus("1", State.RUNNING), JobStatus("1", State.SUCCEEDED, exit_code=0)


def failed(cause, exit_code=None):
    return JobStatus("1", State.FAILED, cause, exit_code)


@pytest.mark.parametrize(
    ("status", "record", "files", "usual", "early", "at_last"),
    [
        (SUCCEEDED, ZERO, WHOLE, "success", "success", "success"),
        (SUCCEEDED, ZERO, SHORT, "wait", "wait", "retry"),
        (SUCCEEDED, None, WHOLE, "wait", "wait", "retry"),
        (SUCCEEDED, replace(ZERO, exit_code=1), WHOLE, "wait", "wait", "retry"),
        (SUCCEEDED, replace(ZERO, spawn_bytes=9), WHOLE, "wait", "wait", "retry"),
        (RUNNING, ZERO, WHOLE, "wait", "success", "wait"),
        (RUNNING, ZERO, SHORT, "wait", "wait", "wait"),
        (RUNNING, replace(ZERO, stopped=True), WHOLE, "wait", "wait", "wait"),
        (RUNNING, replace(ZERO, exit_code=4), WHOLE, "wait", "wait", "wait"),
        (failed(Cause.OUT_OF_MEMORY), ZERO, WHOLE, "retry", "retry", "retry"),
        (failed(Cause.NODE_FAILURE), ZERO, WHOLE, "retry", "success", "retry"),
        (failed(Cause.EXIT, 3), replace(ZERO, exit_code=3), SHORT, "skip", "skip", "skip"),
        (failed(Cause.EXIT, 3), None, WHOLE, "wait", "wait", "retry"),
        (failed(Cause.EXIT, 4), None, SHORT, "fail", "fail", "fail"),
    ],
)
def test_verdict(status, record, files, usual, early, at_last):
    answers = [judge(status, record, files, RULES, **how) for how in ({}, {"early": True}, {"gave_up_after": 120})]
    assert ["wait" if isinstance(each, NotYet) else each.verdict for each in answers] == [usual, early, at_last]


def test_exit_codes_apply_to_a_code_that_a_submit_file_calls_success():
    assert [verdict_of(replace(SUCCEEDED, exit_code=code), RULES) for code in (3, 7)] == ["skip", "success"]
