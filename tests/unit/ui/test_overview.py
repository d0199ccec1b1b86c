"""The routes of the "Batch jobs" page. ``tests/airflow`` has them in a browser, and under a real auth manager."""

import asyncio
import csv
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from airflow.models import Connection
from fastapi.testclient import TestClient
from sqlalchemy import create_engine, insert
from sqlalchemy.orm import Session

from airflow_provider_batch._airflow import database
from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._airflow.database import Database
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._schedulers.local.scheduler import LocalScheduler
from airflow_provider_batch.ui._access import Viewer
from airflow_provider_batch.ui._overview import app, clusters, live
from tests.testbed.waiting import wait_for
from tests.unit.usage.records import line, write


@pytest.fixture
def ask(view, monkeypatch):
    async def may_read_connection(viewer, conn_id):
        return True

    def owners(database, deployment, keys):
        return {entry.key: owner for owner, entry in view.entries.items() if entry.key in keys}

    monkeypatch.setenv("AIRFLOW__BATCH__PAGE_CONNECTIONS", "ui")
    monkeypatch.setattr(clusters, "teach_masker", lambda: None)
    monkeypatch.setattr(clusters, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(app, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(Database, "owners", owners)
    monkeypatch.setattr(Viewer, "may_read_connection", may_read_connection)
    monkeypatch.setitem(app.app.dependency_overrides, app._access.require_task_reader, lambda: None)
    with TestClient(app.app) as client:
        yield lambda route, user="reader", **headers: client.get(route, headers={"Cookie": f"_token={user}", **headers})


def test_a_dag_shows_only_to_who_may_read_its_tasks_and_logs(view, ask, tmp_path):
    view.submit("task", "sleep 600")
    write(tmp_path / "work", line("ours"), line("theirs"), line("", ""))
    for user, dags in {"reader": ["ours"], "reader_without_logs": [], "editor_elsewhere": ["theirs"]}.items():
        assert [row["dag_id"] for row in ask("/usage", user).json()["rows"]] == dags
        assert len(ask("/jobs", user).json()["clusters"][0]["rows"]) == (user == "reader")


@pytest.mark.parametrize("route", ["/jobs", "/usage", "/usage.csv"])
def test_requests_from_other_sites_are_refused(ask, route):
    assert ask(route, **{"Sec-Fetch-Site": "cross-site"}).status_code == 403


def test_only_the_months_on_offer_are_read(ask):
    assert [ask(f"/usage?month={each}").status_code for each in ("1999-01", "x")] == [422, 422]


def test_many_viewers_cause_one_look_at_the_queue(view, ask, monkeypatch):
    for task_id in "abc":
        view.submit(task_id, "sleep 600")
    calls = []
    for name in ("find", "query"):
        real = getattr(LocalScheduler, name)
        monkeypatch.setattr(LocalScheduler, name, lambda *words, real=real: calls.append(real.__name__) or real(*words))
    monkeypatch.setattr(clusters, "QUERY_SECONDS", 3600)
    with ThreadPoolExecutor(10) as viewers:
        assert {len(each.json()["clusters"][0]["rows"]) for each in viewers.map(ask, ["/jobs"] * 30)} == {3}
    assert calls == ["find", "query"]


def test_connection_that_hangs_or_is_missing_holds_up_no_other(view, ask, monkeypatch, tmp_path):
    view.submit("task", "sleep 600")
    find = LocalScheduler.find

    async def find_or_hang(scheduler, prefix):
        return await (find(scheduler, prefix) if scheduler.settings.conn_id == "ui" else asyncio.Event().wait())

    monkeypatch.setenv(
        "AIRFLOW_CONN_SLOW", json.dumps({"conn_type": "batch_local", "extra": {"work_dir": str(tmp_path)}})
    )
    monkeypatch.setenv("AIRFLOW_CONN_WRONG", json.dumps({"conn_type": "http"}))
    monkeypatch.setenv("AIRFLOW__BATCH__PAGE_CONNECTIONS", "slow, wrong, ui")
    monkeypatch.setattr(LocalScheduler, "find", find_or_hang)
    monkeypatch.setattr(clusters, "PATIENCE_SECONDS", 0)

    def states():
        page = ask("/jobs").json()
        return [len(each["rows"]) for each in page["clusters"]], [each["is_awaited"] for each in page["missing"]]

    wait_for(lambda: states() == ([1], [True, False]), 60, details=lambda: ask("/jobs").text)


def test_connections_are_those_of_our_types_and_the_local_one_once_it_is_used(view, monkeypatch, tmp_path):
    engine = create_engine("sqlite://")
    Connection.__table__.create(engine)
    stored = {"hpc": "slurm", "from_a_uri": "batch-local", "web": "http"}
    with engine.begin() as transaction:
        transaction.execute(insert(Connection.__table__), [{"conn_id": id, "conn_type": stored[id]} for id in stored])
    monkeypatch.setattr(database, "create_session", lambda scoped: Session(engine))
    monkeypatch.setenv("AIRFLOW_CONN_OTHER", json.dumps({"conn_type": "http"}))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert clusters.connection_ids() == ["from_a_uri", "hpc", "ui"]
    Path(load_settings("batch_local").work_dir).expanduser().mkdir(parents=True)
    assert clusters.connection_ids() == ["batch_local", "from_a_uri", "hpc", "ui"]


def test_names_in_the_csv_are_no_formulas(ask, tmp_path):
    names = ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1"]
    write(tmp_path / "work", *(line("ours", name) for name in (*names, 'a,"b";=1\nc')))
    rows = csv.DictReader(ask("/usage.csv").text.splitlines(keepends=True))
    assert {row["task_id"] for row in rows} == {*(f"'{name}" for name in names), 'a,"b";=1\nc'}


def test_chart_has_the_five_largest_and_all_others_together(ask, tmp_path):
    write(tmp_path / "work", *(line("ours", f"t{hours}", hours=hours) for hours in range(1, 8)))
    series = ask("/usage").json()["chart"]["cpu_hours"]
    assert [(each["task_id"], sum(each["hours"])) for each in series] == [
        *((f"t{n}", n) for n in range(7, 2, -1)),
        ("", 3),
    ]


@pytest.mark.parametrize(
    ("states", "seconds", "is_stuck"),
    [
        (["held"], 5, False),
        (["held", "running"], 60, True),
        (["queued"], 600, False),
        (["queued"], 4000, True),
        (["queued", "running"], 4000, False),
    ],
)
def test_what_counts_as_stuck(states, seconds, is_stuck):
    jobs = [JobStatus("1", State(state), submitted_at=(now := time.time()) - seconds) for state in states]
    assert live.queued(JobHandle("slurm", "1"), Owner("dag", "run", "task"), jobs, now).row["is_stuck"] is is_stuck
