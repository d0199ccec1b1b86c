"""Things go wrong around a healthy job, which must run once and succeed all the same. The jobs are real and local."""

import asyncio
import json
import os
from pathlib import Path
from unittest.mock import patch

import pytest
from airflow.sdk import DAG
from airflow.sdk.observability import stats

from airflow_provider_batch import BatchHook, BatchJobOperator
from airflow_provider_batch.triggers.batch import BatchPauseTrigger
from tests.released.snapshot import site_at
from tests.released.tasks import Run
from tests.testbed.backend import Gate
from tests.testbed.waiting import wait_for

_QUERIES_UNTIL_LOST = 3


@pytest.fixture
def run(tmp_path):
    """A task with a retry left, which has deferred for a job that is running."""
    gate = Gate(tmp_path / "gate")
    with DAG("dag") as dag:
        BatchJobOperator(task_id="task", conn_id="sample", command=gate.command, retries=1)
    with site_at(tmp_path):
        run = Run(dag)
        run.step()
        run.gate, [run.handle] = gate, run.row.trigger[1]["work"]["handles"]
        gate.wait_started()
        yield run
        gate.open()


def assert_succeeds(run, tries=1):
    run.gate.open()
    run.finish()
    assert (run.row.state, run.row.try_number, run.gate.starts) == ("success", tries, 1), run.row.error


def test_job_is_still_followed_when_a_purge_has_taken_the_marker(run):
    os.unlink(run.handle["marker"])
    assert_succeeds(run)


@pytest.mark.parametrize("content", ["{}", "[]", '{"version": 1, "timeline": 3}', '{"version": 1, "sta'])
def test_job_is_still_followed_when_it_has_overwritten_our_notes(run, content):
    Path(run.handle["directory"], ".batch/watch.json").write_text(content)
    assert_succeeds(run)


def test_failed_trigger_defers_again_three_times_and_then_leaves_the_job_to_the_next_try(run):
    states = []
    for _ in range(4):
        run.row.resume_with = ["__fail__", {"error": "Trigger failure", "traceback": ["KeyError: 'a fault'"]}]
        run.row.event = {}
        run.work()
        states.append(run.row.state)
    assert states == ["deferred", "deferred", "deferred", "up_for_retry"]
    assert BatchHook("sample").status([run.handle])[0].state == "running"
    assert_succeeds(run, tries=2)


def test_job_is_not_lost_while_an_edited_connection_leads_elsewhere(run, tmp_path):
    """From the other site, neither the job's queue nor its directory can be seen."""
    work, hidden, queries = tmp_path / "work", tmp_path / "hidden", []
    before = os.environ["AIRFLOW_CONN_SAMPLE"]
    elsewhere = json.loads(before)
    elsewhere["extra"]["work_dir"] = str(tmp_path / "elsewhere")

    async def edit(connection):
        os.environ["AIRFLOW_CONN_SAMPLE"] = connection
        pause = BatchPauseTrigger("sample", {"seconds": 0, "key": None})
        await anext(pause.run())  # any new trigger makes the triggerer read the connection again

    async def wait_through_the_edit():
        async def let_query(times):
            queries.clear()
            await asyncio.to_thread(wait_for, lambda: len(queries) >= times or waiting.done())

        waiting = asyncio.create_task(run.wait())
        await let_query(2)
        await edit(json.dumps(elsewhere))
        await let_query(1)  # one may have been under way
        work.rename(hidden)
        await let_query(_QUERIES_UNTIL_LOST + 2)
        assert not waiting.done(), run.row.event
        hidden.rename(work)
        await edit(before)
        run.gate.open()
        await waiting

    with patch.object(stats, "timing", lambda name, *_, **__: name == "batch.poll_duration" and queries.append(name)):
        asyncio.run(wait_through_the_edit())
    assert_succeeds(run)
