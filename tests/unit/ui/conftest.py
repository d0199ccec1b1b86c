"""Our routes on the local backend. Airflow's database is a dict, and its auth manager gives rights per DAG."""

import asyncio
import json
import logging
from types import SimpleNamespace

import pytest
from airflow.api_fastapi.core_api import security
from fastapi.testclient import TestClient

from airflow_provider_batch import BatchHook, JobSpec
from airflow_provider_batch._airflow.connections import load_settings, settings_of
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.ledger import MemoryStore
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model.attempt import TreeEntry, Try
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree import start
from airflow_provider_batch.ui import _app, _subject, _task

LOG = logging.getLogger(__name__)
READ = {("GET", "TASK_INSTANCE"), ("GET", "TASK_LOGS")}
RIGHTS = {
    "editor": {"ours": {*READ, ("GET", "XCOM"), ("PUT", "TASK_INSTANCE")}},
    "reader": {"ours": READ},
    "reader_without_logs": {"ours": {("GET", "TASK_INSTANCE")}},
    "editor_elsewhere": {"theirs": {*READ, ("PUT", "TASK_INSTANCE")}},
}


class AuthManager:
    async def get_user_from_token(self, token):
        return SimpleNamespace(get_name=lambda: token)

    def is_authorized_dag(self, *, method, access_entity, details, user):
        return (method, access_entity.name) in RIGHTS[user.get_name()].get(details.id, ())


class Records:
    """In place of Airflow's database. Each dict goes by task id."""

    def __init__(self):
        self.states, self.xcoms, self.fields, self.audit_log = {}, {}, {}, []
        self.source = ""

    def state_and_try(self, owner):
        return self.states.get(owner.task_id), 1

    def xcom(self, owner, key):
        return self.xcoms.get(owner.task_id, {}).get(key)

    def rendered_fields(self, owner):
        return self.fields.get(owner.task_id, {})

    def dag_source(self, owner):
        return self.source

    def add_to_audit_log(self, event, owner, user, details):
        self.audit_log.append({"user": user, **details})


class View:
    def __init__(self, client):
        self.client, self.entries, self.handles = client, {}, []
        self.hook, self.records = BatchHook("ui"), Records()

    def on_site(self, work):
        async def run():
            async with Site(load_settings("ui")) as site:
                return await work(site)

        return asyncio.run(run())

    def submit(self, task_id, command, *, dag_id="ours", wait=False, **arguments):
        owner, spec = Owner(dag_id, "run", task_id), JobSpec(command=command, **arguments)

        async def submit(site):
            run = JobRun(site, spec, Try(owner, 1), MemoryStore(), LOG, settings_of)
            self.handles.append(handle := await run.start())
            if wait:
                await run.finish(await watch(site, handle, spec.rules, LOG))
            return run.attempt

        self.entries[owner] = attempt = self.on_site(submit)
        return attempt

    def begin(self, task_id, seed, *events, dag_id="ours"):
        owner = Owner(dag_id, "run", task_id)

        async def begin(site):
            journal = await start.begin(site, owner, seed)
            await journal.append(*events)
            return journal

        self.entries[owner] = entry = TreeEntry("ui", self.on_site(begin).directory, 1, 0)
        return entry

    def request(self, method, route, task_id="task", *, user="editor", headers=None, json=None, **parameters):
        cookie = {"Cookie": f"_token={user}"} if user else {}
        parameters = {"run_id": "run", "task_id": task_id, **parameters}
        return self.client.request(
            method, f"/ours/{route}", params=parameters, headers=cookie | (headers or {}), json=json
        )

    def state(self, task_id="task", **options):
        return self.request("GET", "state", task_id, **options)

    def press(self, action, job_id, task_id="task", *, resources=None, headers=None, state=None, **options):
        body = {"job_id": job_id, "state": state, "resources": resources or {}}
        headers = {"X-Batch-Action": "1", **(headers or {})}
        return self.request("POST", f"actions/{action}", task_id, json=body, headers=headers, **options)

    def is_alive(self, attempt):
        return not self.hook.status([attempt.handle.to_json()])[0].state.is_final


@pytest.fixture
def view(monkeypatch, tmp_path):
    extra = {"work_dir": str(tmp_path / "work"), "poll_interval": 0.2, "slots": 16}
    monkeypatch.setenv("AIRFLOW_CONN_UI", json.dumps({"conn_type": "batch_local", "extra": extra}))
    monkeypatch.setattr(security, "get_auth_manager", AuthManager)
    monkeypatch.setattr(security.DagModel, "get_team_name", lambda dag_id: None)
    monkeypatch.setattr(_subject, "teach_masker", lambda: None)
    with TestClient(_app.app) as client:
        view = View(client)
        monkeypatch.setattr(_subject, "entry_of", view.entries.get)
        monkeypatch.setattr(_task, "Database", lambda: view.records)
        yield view
    view.hook.cancel([handle.to_json() for handle in view.handles])
