"""The argument ``checkpoint``, as people write it."""

import signal
from datetime import timedelta

import pytest
from airflow.sdk import DAG

from airflow_provider_batch import BatchJobOperator, InvalidInput, JobSpec, JobTree


@pytest.mark.parametrize("name", ["USR2", "SIGUSR2", "usr2", signal.SIGUSR2])
def test_signal_has_several_spellings(name):
    spec = JobSpec(command="true", checkpoint={"signal": name, "before": timedelta(minutes=5), "exit_code": "9"})
    assert JobSpec(**spec.to_json()).checkpointing == spec.checkpointing
    assert (spec.rules.checkpoint, spec.checkpointing.before) == ((9, "USR2"), timedelta(minutes=5))


def test_false_is_the_same_job_as_none():
    assert JobSpec(command="true", checkpoint=False).to_json() == JobSpec(command="true").to_json()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"checkpoint": "yes"}, "True or a dict"),
        ({"checkpoint": {"signal": "KILL"}}, "'KILL' is not one of USR1"),
        ({"checkpoint": {"signal": "USR1; reboot", "directory": "{{ ds }}"}}, "is not one of USR1"),
        ({"checkpoint": {"befor": "1m"}}, "befor"),
        ({"checkpoint": {"before": "soon"}}, "not a duration"),
        ({"checkpoint": {"exit_code": 0}}, "at least 1"),
        ({"checkpoint": {"exit_code": 137}}, "from 1 to 124"),
        ({"checkpoint": {"max_continuations": -1}}, "at least 0"),
        ({"checkpoint": {"directory": "state"}}, "starts with / or ~/"),
        ({"checkpoint": True, "walltime": "2m"}, "is 2 min and the walltime 2 min"),
        ({"checkpoint": {"before": "2h"}, "walltime": timedelta(hours=1)}, "is 2 h and the walltime 1 h"),
        ({"exit_codes": {85: "continue"}}, "exit_codes value"),
    ],
)
def test_bad_input_is_refused_when_the_dag_is_parsed(arguments, words):
    with pytest.raises(InvalidInput, match=words):
        BatchJobOperator(task_id="job", command="true", **arguments)


def test_templates_are_left_until_they_are_rendered():
    given = {"before": "{{ params.before }}", "directory": "{{ params.state }}"}
    assert BatchJobOperator(task_id="job", command="true", walltime="1m", checkpoint=given).checkpoint == given


def test_what_cannot_be_continued_is_refused():
    with pytest.raises(InvalidInput, match="cannot be used with submit_file"):
        JobSpec(submit_file="/a.sub", checkpoint=True)
    with DAG("dag"), pytest.raises(InvalidInput, match="each node has its own"):
        JobTree("tree", command="true", checkpoint={"directory": "/data"})
