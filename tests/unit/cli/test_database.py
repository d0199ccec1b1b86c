"""Which references Airflow's own tables are found to hold. ``tests/airflow`` has a run that fills them."""

import itertools
from datetime import datetime, timezone

import pytest
from airflow.models import DagRun, import_all_models
from airflow.models.asset import (
    AssetDagRunQueue,
    AssetEvent,
    AssetPartitionDagRun,
    PartitionedAssetKeyLog,
    association_table,
)
from airflow.models.base import Base
from airflow.models.xcom import XComModel
from airflow.sdk.bases.xcom import BaseXCom
from sqlalchemy import create_engine, insert
from sqlalchemy.orm import Session

from airflow_provider_batch._airflow import database
from airflow_provider_batch._model.errors import Unreadable
from airflow_provider_batch._model.references import cluster_file

STORAGE = {"bucket/1": cluster_file("/stored")}


class InBucket(BaseXCom):
    @staticmethod
    def deserialize_value(result):
        return STORAGE[result.value]


def day(number):
    return datetime(2026, 1, number, tzinfo=timezone.utc)


class Tables:
    def __init__(self):
        import_all_models()
        self.engine, self._ids = create_engine("sqlite://"), itertools.count(1)
        Base.metadata.create_all(self.engine)

    def add(self, table, **values):
        with self.engine.begin() as connection:
            return connection.execute(insert(table).values(**values)).inserted_primary_key[0]

    def run(self, state, **values):
        defaults = {"dag_id": "dag", "run_id": state, "run_type": "manual", "run_after": day(1), "log_template_id": 1}
        return self.add(DagRun.__table__, state=state, **defaults | values)

    def xcom(self, run, value):
        names = {"dag_id": "dag", "run_id": "running", "task_id": "task", "key": f"key{next(self._ids)}"}
        self.add(XComModel, dag_run_id=run, value=value, **names)

    def event(self, path, asset=1, on=1):
        return self.add(AssetEvent, asset_id=asset, extra=cluster_file(path), timestamp=day(on))


@pytest.fixture
def tables(monkeypatch):
    tables = Tables()
    monkeypatch.setattr(database, "create_session", lambda scoped: Session(tables.engine))
    return tables


def found():
    return {value["path"]: where for where, value in database.Database().values_with_references()}


def test_unfinished_runs_hold_their_xcoms_conf_and_events(tables):
    for state in ("running", "queued", "success", "failed"):
        run = tables.run(state, conf=cluster_file(f"/conf/{state}"))
        tables.xcom(run, cluster_file(f"/xcom/{state}"))
        tables.xcom(run, {"path": "/plain"})
        tables.add(association_table, dag_run_id=run, event_id=tables.event(f"/event/{state}"))
    assert found().keys() == {
        f"/{kind}/{state}" for kind in ("conf", "xcom", "event") for state in ("running", "queued")
    }
    assert found()["/conf/queued"] == "the conf of run 'queued' of DAG 'dag'"


def test_events_are_held_while_they_wait_for_a_run(tables):
    for path, asset, on in [("/taken", 1, 1), ("/waits", 1, 3), ("/waits too", 1, 5), ("/unwanted", 2, 5)]:
        tables.event(path, asset, on)
    tables.run("success", run_type="asset_triggered", run_after=day(2))
    tables.run("failed", run_after=day(4))
    tables.add(AssetDagRunQueue, asset_id=1, target_dag_id="dag", created_at=day(5))
    for path, run in {"/partition waits": None, "/partition taken": 1}.items():
        target = {"target_dag_id": "dag"}
        coming = tables.add(AssetPartitionDagRun, partition_key=path, created_dag_run_id=run, **target)
        ids = {"asset_id": 3, "asset_event_id": tables.event(path, 3), "asset_partition_dag_run_id": coming}
        tables.add(PartitionedAssetKeyLog, source_partition_key=path, target_partition_key=path, **ids, **target)
    queued = "an asset event that is queued for DAG 'dag'"
    assert found() == dict.fromkeys(["/waits", "/waits too", "/partition waits"], queued)


def test_custom_xcom_backend_is_asked_and_its_failure_is_not_taken_for_no_reference(tables, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__XCOM_BACKEND", f"{__name__}.InBucket")
    tables.xcom(run := tables.run("running"), "bucket/1")
    assert found().keys() == {"/stored"}
    tables.xcom(run, "bucket/gone")
    with pytest.raises(Unreadable, match=r"Nothing is removed.*bucket/gone"):
        found()
