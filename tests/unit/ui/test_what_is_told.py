"""A single job's page against its task, its user's presses and its terminal."""

import shlex
from dataclasses import replace

import pytest

from airflow_provider_batch._jobs.notes import Change, WatchNotes
from airflow_provider_batch._jobs.presses import Press
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Cause, JobStatus, State, Usage
from airflow_provider_batch._site.control import name_of
from airflow_provider_batch._transport.files import Content
from airflow_provider_batch.ui._gauges import gauges
from airflow_provider_batch.ui._jobs import Job, _see
from airflow_provider_batch.ui._sharing import Glimpse
from airflow_provider_batch.ui._task import Task
from airflow_provider_batch.ui._terminal import as_last_seen


@pytest.mark.parametrize(
    ("command", "exit_codes", "state", "why"),
    [
        ("exit 3", {3: "success"}, "succeeded", "exit code 3, which the task counts as a success"),
        ("exit 3", {3: "skip"}, "skipped", "exit code 3, which the task counts as a skip"),
        ("true", {0: "fail"}, "failed", "exit code 0, which the task's exit_codes count as a failure"),
        ("echo nonsense >$BATCH_RESULT", None, "failed", "ended normally, but its task fails"),
    ],
)
def test_a_job_is_shown_as_its_task_counts_it(view, command, exit_codes, state, why):
    view.submit("task", command, exit_codes=exit_codes, wait=True)
    job = view.state().json()["job"]
    assert (job["state"], why in job["why"]) == (state, True)


@pytest.mark.parametrize(
    ("task", "job", "words"),
    [
        ("failed", "succeeded", "The task has failed, although"),
        ("success", "failed", "The task counts as a success"),
        ("failed", "running", "The task has ended as failed"),
        ("success", "succeeded", ""),
        ("failed", "cancelled", ""),
        ("deferred", "failed", ""),
    ],
)
def test_a_task_that_differs_from_its_job_gets_a_remark(task, job, words):
    remark = Task(task).against(job)
    assert (remark.startswith(words), bool(remark)) == (True, bool(words))


def test_a_press_is_refused_when_the_job_has_moved_on_and_the_audit_log_says_so(view):
    job_id = name_of(view.submit("task", "true", wait=True).handle)
    assert view.press("resubmit", job_id, state="queued").status_code == 409
    assert len(view.state().json()["job"]["attempts"]) == 1
    assert view.press("resubmit", job_id, state="succeeded").json()["ok"]
    assert [(each["user"], each["ok"], "Nothing was done" in each["detail"]) for each in view.records.audit_log] == [
        ("editor", False, True),
        ("editor", True, False),
    ]


def test_an_edit_of_a_job_that_ends_at_the_last_moment_submits_nothing(view, monkeypatch):
    job_id = name_of(view.submit("task", "true", wait=True).handle)
    monkeypatch.setattr("airflow_provider_batch.ui._presses._as_seen", lambda jobs, wish: jobs[-1])
    assert "has ended meanwhile" in view.press("resubmit", job_id, state="queued").json()["detail"]
    assert len(view.state().json()["job"]["attempts"]) == 1


@pytest.mark.parametrize(("asked_at", "state"), [(9, "running"), (10, "running"), (11, "running"), (12, "queued")])
def test_a_look_at_the_queue_counts_only_if_it_is_surely_later_than_the_watchers(asked_at, state):
    notes = WatchNotes(JobStatus("1", State.RUNNING), [Change(10, State.RUNNING)])
    job = Job(JobHandle("slurm", "1", ("1",), key="key"), "/job", notes=notes)
    _see(job, Glimpse(asked_at, {"key": {"1": JobStatus("1", State.QUEUED)}}))
    assert job.state == state


@pytest.mark.parametrize(
    ("stored", "press"),
    [
        (
            b'{"version": 1, "action": "cancel", "user": "admin", "at": 1800000000.5}',
            Press("cancel", "admin", 1800000000.5),
        ),
        (b'{"version": 2, "action": "cancel", "user": "admin", "at": 1}', None),
        (b'{"version": 1, "act', None),
        (b"", None),
    ],
)
def test_the_note_of_a_press_is_read_or_ignored(stored, press):
    assert Press.parse(Content(stored, len(stored))) == press


@pytest.mark.parametrize(
    ("printed", "seen"),
    [
        ("a\r\nb\r\n", "a\nb\n"),
        ("1%\r50%\r100%\r\x1b[K\ndone", "100%\ndone"),
        ("\x1b[1;31mred\x1b[0m \x1b[2J\x1b]0;title\x07\x1b(Bplain\x07", "\x1b[1;31mred\x1b[0m plain"),
    ],
)
def test_output_is_as_a_terminal_leaves_it(printed, seen):
    assert as_last_seen(printed) == seen


def test_colours_do_not_bring_a_secret_past_the_mask(view):
    printed = shlex.quote(r"\033[31mhun\033[1mter2\033[m\n\033[32mfine\033[m\n")
    view.submit("task", f"printf {printed}", env={"KEY": "hunter2"}, wait=True)
    stdout = view.state().json()["job"]["texts"][0]
    assert (stdout["text"], stdout["in_colour"]) == ("***\nfine\n", "***\x1b[m\n\x1b[32mfine\x1b[m\n")


def test_a_result_is_only_for_those_who_may_read_xcoms_and_products_have_their_sizes(view):
    view.submit("task", "echo 42 >$BATCH_RESULT; echo 1234 >a.csv; mkdir b", produces=["*.csv", "b"], wait=True)
    editors, readers = (view.state(user=user).json()["job"] for user in ("editor", "reader"))
    assert [each["text"] for each in editors["texts"] if each not in readers["texts"]] == ["42\n"]
    assert [(each["kind"], each["size"]) for each in readers["products"]["files"]] == [("file", 5), ("directory", None)]


def test_a_reused_job_leads_to_the_run_that_did_the_work(view):
    attempt = view.submit("task", "true")
    view.entries[Owner("ours", "run", "task")] = replace(attempt, handle=None, is_reused=True)
    source = {"dag_id": "d", "run_id": "old", "task_id": "t", "map_index": -1, "job_id": "7"}
    view.records.xcoms["task"] = {"job": {"reused_from": source, "directory": "/old"}}
    assert view.state().json()["reused"]["source"]["path"] == "dags/d/runs/old/tasks/t/plugin/batch-job"


def test_a_sensor_that_has_ended_lists_what_it_saw_and_reads_no_files(view):
    job_id = name_of(view.submit("task", "echo private", dag_id="theirs", wait=True).handle)
    view.records.fields["task"], view.records.states["task"] = {"conn_id": "ui", "job_ids": [job_id]}, "success"
    view.records.xcoms["task"] = {"job": {"job_id": job_id, "state": "succeeded"}}
    response = view.state()
    assert [(row["job_id"], row["state"]) for row in response.json()["watched"]["rows"]] == [(job_id, "succeeded")]
    assert "private" not in response.text
    assert view.press("cancel", job_id).status_code == 404


def test_a_job_that_ran_out_of_memory_has_a_full_gauge_though_no_sample_shows_it():
    status = JobStatus("1", State.FAILED, Cause.OUT_OF_MEMORY, usage=Usage(peak_memory=1024))
    memory = gauges(status, Resources(memory=2048))[0]
    assert (memory.used, memory.asked, memory.share) == ("all", "2G", 1)


def test_value_that_is_written_in_the_dag_file_is_shown_unless_its_name_is_that_of_a_secret(view):
    env = {"MODE": "train", "OUT": "/data/out", "API_KEY": "written-key", "LOGIN": "fetched"}
    view.records.source = 'OUT = "/data/out"; env = {"MODE": "train", "API_KEY": "written-key", "LOGIN": fetch()}'
    view.submit("task", 'echo "cannot open $OUT/$MODE.csv as $LOGIN with $API_KEY" >&2; exit 1', env=env, wait=True)
    assert "cannot open /data/out/train.csv as *** with ***" in view.state().text
