import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model.attempt import TreeEntry
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch.cli import _leftovers
from tests.testbed.trees import Transcript, Tree, array
from tests.testbed.waiting import wait_for
from tests.unit.cli.tasks import OWNER, Records, entry, submit_for


@pytest.fixture
def records(monkeypatch):
    monkeypatch.setattr(_leftovers, "Database", lambda: records)
    return (records := Records())


def reasons(batch):
    return [row["why"] for row in batch.rows("reap", "--older-than", "0s")]


def test_job_is_wanted_only_while_an_unfinished_task_names_it(backend, batch, records):
    attempt = submit_for(backend)
    other_job = replace(attempt.handle, job_id="999", members=("999",))
    cases = [
        ("deferred", 0, entry(attempt), None),
        ("up_for_retry", 0, entry(attempt), None),
        ("running", 0, entry(attempt, handle=None), None),
        ("running", 1, entry(attempt), None),
        ("deferred", 0, None, None),
        ("deferred", 0, {"version": 99}, None),
        (None, 1, entry(attempt), "its task was cleared"),
        (None, 0, None, "its task has no record of it"),
        ("failed", 0, entry(attempt), "its task has ended as failed"),
        ("up_for_retry", 0, entry(attempt, is_stopped=True), "its task has given it up"),
        ("deferred", 0, entry(attempt, key=new_key("ours", OWNER, 2)), "its task has gone on to another job"),
        ("deferred", 0, entry(attempt, handle=other_job), "it is a copy left by an interrupted submission"),
    ]
    for state, max_tries, job, why in cases:
        records.set(OWNER, state, max_tries=max_tries, job=job)
        assert reasons(batch) == ([why] if why else []), (state, max_tries, job)


def test_job_is_reaped_after_a_clear_that_leaves_max_tries_as_it_was(backend, batch, records):
    stored = submit_for(backend).to_json() | {"max_tries": 3, "retries": 3, "clear_number": 0}
    records.set(OWNER, "up_for_retry", max_tries=3, job=stored, try_number=1, clear_number=1)
    assert reasons(batch) == []  # another task of the run was cleared
    records.set(OWNER, None, max_tries=3, job=stored, try_number=1, clear_number=1)
    assert reasons(batch) == ["its task was cleared"]


def test_job_of_a_deleted_run_is_named_by_its_own_directory(backend, batch, records):
    submit_for(backend, Owner("gone", "run", "task", 3))
    [row] = batch.rows("reap", "--older-than", "0s")
    assert (row["dag_id"], row["map_index"]) == ("gone", "3")
    assert row["why"] == "its task is no longer in Airflow's database"


def test_job_of_a_wave_is_wanted_while_finish_is_unfinished_unless_it_was_voided(backend, batch, records):
    row, finish = Owner("dag", "run", "tree.wave_2", 0), Owner("dag", "run", "tree.finish")
    key, tree = submit_for(backend, row).key, Tree(backend.conn_id, array("true", [1]))
    stored = TreeEntry(backend.conn_id, tree.directory, 1, 0).to_json()
    records.set(row, "failed", tree=stored)
    records.set(finish, "failed")
    assert reasons(batch) == ["its task has ended as failed"]
    records.set(finish, None)
    assert reasons(batch) == []
    tree.with_journal(lambda journal: journal.append({"event": "intent", "key": key}, {"event": "void", "key": key}))
    assert reasons(batch) == ["it is a copy that its tree has voided"]
    records.set(row, "deferred", tree=stored)
    assert reasons(batch) == ["it is a copy that its tree has voided"]


def test_reap_refuses_when_it_could_mistake_every_job(backend, batch, records):
    attempt = submit_for(backend)
    records.has_dags = False
    assert "knows no DAG" in batch("reap", "--older-than", "0s", "--cancel").err
    assert "no deployment extra" in batch("reap", conn_id=backend.connect(deployment=None)).err
    assert "has no unit" in batch("reap", "--older-than", "30").err
    assert not backend.hook.status([attempt.handle.to_json()])[0].state.is_final


def test_database_without_tables_is_one_line(backend, batch):
    submit_for(backend)
    ran = batch("reap", "--older-than", "0s")
    assert ran.code == 1
    assert ran.err.splitlines()[-1].startswith("Error: Airflow's database cannot be read: no such table")


def test_resubmitted_job_is_its_tasks_once_that_has_followed_it(backend, batch, records):
    attempt = submit_for(backend)
    backend.hook.cancel([handle := attempt.handle.to_json()])
    backend.wait_state(handle, "cancelled")
    [result] = backend.hook.resubmit([handle])
    records.set(OWNER, "failed", job=entry(attempt))
    assert reasons(batch) == []

    async def follow_for_a_moment(site):
        following = asyncio.create_task(watch(site, attempt.handle, Rules(), Transcript(), for_task=True))
        notes = Path(result.handle["directory"], ".batch/watch.json")
        await asyncio.to_thread(wait_for, lambda: "task_key" in notes.read_text())
        following.cancel()

    run_on_site(backend.conn_id, follow_for_a_moment)
    assert reasons(batch) == ["its task has ended as failed"]
    records.set(OWNER, "deferred", job=entry(attempt))
    assert reasons(batch) == []


def test_job_of_a_last_try_that_is_about_to_resume_is_not_reaped_for_the_clear_of_another_task(backend, batch, records):
    stored = submit_for(backend).to_json() | {"try_number": 1, "max_tries": 0, "retries": 0, "clear_number": 0}
    records.set(OWNER, "scheduled", job=stored, try_number=1, clear_number=1)
    assert reasons(batch) == []
    records.set(OWNER, "up_for_retry", job=stored, try_number=1, clear_number=1)
    assert len(reasons(batch)) == 1
