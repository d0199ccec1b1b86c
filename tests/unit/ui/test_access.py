import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._schedulers.local.scheduler import LocalScheduler
from airflow_provider_batch._site.control import name_of
from airflow_provider_batch._transport import files
from airflow_provider_batch.ui import _sharing, _subject
from airflow_provider_batch.ui._app import app
from tests.testbed.trees import array, tree

TASK = Owner("ours", "run", "task")
ROUTES = [
    (method, route.path_format.removeprefix("/{dag_id}/").format(name="view.js", action="cancel"))
    for route in app.routes
    for method in route.methods
]


@pytest.mark.parametrize(("method", "route"), ROUTES)
def test_every_route_needs_a_user_who_may_read_that_dags_tasks_and_logs(view, method, route):
    def status(user):
        return view.request(method, route, user=user, headers={"X-Batch-Action": "1"}, json={}).status_code

    assert [status(user) for user in (None, "editor_elsewhere", "reader_without_logs")] == [401, 403, 403]
    assert status("editor") == (200 if method == "GET" else 404)


def test_a_dag_id_in_the_query_lends_no_rights(view):
    assert view.state(user="editor_elsewhere", dag_id="theirs").status_code == 403


def test_a_reader_sees_the_job_and_cannot_act_on_it(view):
    attempt = view.submit("task", "sleep 600")
    page = view.state(user="reader").json()
    assert (page["may_act"], page["job"]["job_id"]) == (False, name_of(attempt.handle))
    for action in ("cancel", "hold", "release", "resubmit"):
        assert view.press(action, name_of(attempt.handle), user="reader").status_code == 403
    assert view.is_alive(attempt)


def test_requests_from_other_sites_are_refused(view):
    job_id = name_of((attempt := view.submit("task", "sleep 600")).handle)
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://other.example.org"},
        {"Origin": "null"},
    ):
        assert view.press("cancel", job_id, headers=headers).status_code == 403
        assert view.state(headers=headers).status_code == 403
    assert view.request("POST", "actions/cancel", json={"job_id": job_id}).status_code == 403
    assert view.request("GET", "actions/cancel").status_code == 405
    assert view.is_alive(attempt)
    assert view.press("cancel", job_id, headers={"Origin": "http://testserver"}).json()["ok"]


def test_a_request_cannot_name_another_job(view):
    ours, theirs = view.submit("task", "sleep 600"), view.submit("task", "sleep 600", dag_id="theirs")
    assert view.press("cancel", name_of(theirs.handle)).status_code == 409
    assert view.is_alive(ours)
    assert view.is_alive(theirs)


FORGERIES = {
    "entry": lambda ours, theirs: theirs,
    "handle": lambda ours, theirs: replace(ours, handle=theirs.handle),
    "handle with our key": lambda ours, theirs: replace(ours, handle=replace(theirs.handle, key=ours.key)),
    "earlier directory": lambda ours, theirs: replace(ours, earlier=(theirs.directory,)),
}


@pytest.mark.parametrize("forged", FORGERIES)
def test_a_store_entry_that_names_another_tasks_job_is_refused(view, forged):
    theirs = view.submit("task", "echo private", dag_id="theirs", wait=True)
    view.entries[TASK] = FORGERIES[forged](view.submit("task", "true"), theirs)
    assert view.state().status_code == 403
    assert view.press("resubmit", name_of(theirs.handle)).status_code == 403


def test_a_tree_is_reached_only_through_its_own_tasks(view):
    entry = view.begin("tree.start", tree("true"))
    for task_id, status in {"tree.finish": 200, "other.finish": 403, "task": 403}.items():
        view.entries[Owner("ours", "run", task_id)] = entry
        assert view.state(task_id).status_code == status
    view.entries[Owner("ours", "run", "tree.finish")] = view.begin("tree.start", tree("true"), dag_id="theirs")
    assert view.state("tree.finish").status_code == 403
    assert view.press("cancel", None, "tree.finish").status_code == 403


def test_a_row_reaches_only_its_own_node(view):
    view.entries[TASK] = replace(view.begin("task", array("true", "ab")), node=1)
    assert [view.state(node=node).status_code for node in (1, 2, -1)] == [200, 404, 404]


def test_the_page_may_load_and_run_only_our_own_files(view):
    response = view.request("GET", "view")
    policy = response.headers["Content-Security-Policy"]
    assert set(re.findall(r"-src ([^;]+)", policy)) == {"'none'", "'self'"}
    assert "frame-ancestors 'self'" in policy
    assert "require-trusted-types-for 'script'" in policy
    assert view.state().headers["X-Content-Type-Options"] == "nosniff"
    assert view.request("GET", "static/..%2F_app.py").status_code == 404


def test_many_viewers_of_many_jobs_cause_one_query_and_no_more_reads_than_one(view, monkeypatch):
    tasks = [f"task{number}" for number in range(3)]
    for task_id in tasks:
        view.submit(task_id, "sleep 600")
    calls = {"query": 0, "read": 0}

    def counted(name, real):
        def call(*arguments):
            calls[name] += 1
            return real(*arguments)

        return call

    monkeypatch.setattr(LocalScheduler, "query", counted("query", LocalScheduler.query))
    monkeypatch.setattr(files, "read", counted("read", files.read))
    monkeypatch.setattr(_sharing, "QUERY_SECONDS", 3600)
    monkeypatch.setattr(_subject, "FILE_SECONDS", 3600)
    assert all(view.state(task_id).is_success for task_id in tasks)
    of_one_viewer = dict(calls)
    with ThreadPoolExecutor(10) as viewers:
        assert all(response.is_success for response in viewers.map(view.state, tasks * 20))
    assert calls == of_one_viewer
    assert calls["query"] == 1
