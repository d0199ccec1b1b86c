"""The view finds a task's job wherever Airflow is set to keep the state store. `reap` uses the same reader."""

import json
import uuid
from types import SimpleNamespace

import airflow.state
import pytest
from airflow.sdk.execution_time import context, task_runner
from airflow.state import TaskScope
from airflow.state.metastore import MetastoreBackend

from airflow_provider_batch._airflow import database
from airflow_provider_batch.ui import _subject
from airflow_provider_batch.ui._subject import entry_of

SCOPE = TaskScope("ours", "run", "task")
WORKERS_BACKEND = "AIRFLOW__WORKERS__STATE_STORE_BACKEND"
STORAGE = {}


class Elsewhere(MetastoreBackend):
    """Keeps nothing in Airflow's tables, as the server's backend or as the workers'."""

    def get(self, scope, key, **_):
        return STORAGE.get((scope, key))

    def set(self, scope, key, value, **_):
        STORAGE[scope, key] = value

    def serialize_task_state_store_to_ref(self, *, value, key, scope):
        STORAGE[key] = value
        return key

    def deserialize_task_state_store_from_ref(self, stored):
        return STORAGE[stored]


@pytest.fixture
def save(view, monkeypatch):
    """Saves a job's entry through Airflow's own accessor, with `Elsewhere` as the server's backend."""

    def send(message):
        airflow.state.get_state_backend().set(SCOPE, message.key, json.dumps(message.value))

    monkeypatch.setenv("AIRFLOW__STATE_STORE__BACKEND", f"{__name__}.Elsewhere")
    monkeypatch.setattr(airflow.state, "_backend_instance", None)
    uncached = context._get_worker_state_store_backend.__wrapped__
    monkeypatch.setattr(context, "_get_worker_state_store_backend", uncached)
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", SimpleNamespace(send=send), raising=False)
    monkeypatch.setattr(database, "_get_worker_state_store_backend", uncached)
    monkeypatch.setattr(_subject, "entry_of", entry_of)
    STORAGE.clear()
    return lambda attempt: context.TaskStateStoreAccessor(uuid.uuid4(), SCOPE).set("batch_job", attempt.to_json())


@pytest.mark.parametrize("workers_backend", ["", f"{__name__}.Elsewhere"])
def test_job_is_shown_with_a_custom_backend(view, save, monkeypatch, workers_backend):
    monkeypatch.setenv(WORKERS_BACKEND, workers_backend)
    assert "job" not in view.state().json()
    save(attempt := view.submit("task", "sleep 300"))
    assert ("batch_job" in STORAGE) is bool(workers_backend)
    assert view.state().json()["job"]["job_id"] == attempt.handle.job_id


def test_reference_that_cannot_be_followed_is_an_error_and_not_a_missing_job(view, save, monkeypatch):
    monkeypatch.setenv(WORKERS_BACKEND, f"{__name__}.Elsewhere")
    save(view.submit("task", "sleep 300"))
    del STORAGE["batch_job"]
    assert "state_store_backend, which cannot be read: KeyError" in view.state().json()["detail"]
    monkeypatch.delenv(WORKERS_BACKEND)
    assert "state_store_backend, which cannot be read: it is not set here" in view.state().json()["detail"]
