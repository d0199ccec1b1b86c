"""The provider's features on a real Grid Engine, and what is its own. It passes the contract tests too."""

import os
import re
from datetime import timedelta

import pytest
from airflow.sdk import task

from airflow_provider_batch import BatchHook, InvalidInput, JobSpec, Outage, SubmitRefused
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch.cli import _leftovers
from airflow_provider_batch.schedulers import Submission
from tests.cluster import checkpointed
from tests.cluster.tree import piloted
from tests.testbed.backend import on
from tests.testbed.in_worker import Run
from tests.testbed.waiting import wait_for
from tests.unit.cli.tasks import OWNER, Records, submit_for
from tests.unit.cli.terminal import Terminal
from tests.unit.ui.conftest import view as view

pytestmark = on("gridengine-ssh")
ECHO_ITEM = 'echo "\\"$BATCH_ITEM $BATCH_INDEX\\"" > $BATCH_RESULT'


def square(number):
    return number * number


def test_functions_arrays_and_trees_run_with_and_without_pilots(backend):
    run = Run(backend.conn_id)
    assert run.call(task.batch(), square, 7).value == 49
    assert run.array("array", ECHO_ITEM, list("abc"), max_running=2).value == ["a 0", "b 1", "c 2"]
    assert run.tree("tree", root=piloted.split, args=[1]).value == 2

    packed = run.call(task.batch_array(task_id="packed", pilots=2), square, list(range(30)))
    assert packed.value == [number * number for number in range(30)]
    assert len(re.findall("Submitted Grid Engine job", packed.log.text)) == 1


def test_job_is_warned_and_continued_and_its_work_is_then_reused(backend):
    given = {"walltime": "1m", "checkpoint": {"before": "58s"}, "reuse": True}
    first, second = (Run(backend.conn_id).call(task.batch(**given), checkpointed.until_warned) for _ in range(2))
    assert [(each.value, each.was_reused) for each in (first, second)] == [(["0", "1"], False), (["0", "1"], True)]


def test_request_reaches_the_job_and_arguments_beat_options(backend, capfd):
    options = {"gridengine": {"l": "h_rt=0:10:0,h_vmem=200M", "pe": "smp 3", "N": "9 lives"}, "slurm": {"qos": "x"}}
    report = 'echo "\\"$NSLOTS $QUEUE $SGE_ACCOUNT $(ulimit -v) ${JOB_NAME%%+*}\\"" > $BATCH_RESULT'
    placed = {"partition": "main", "account": "lab", "sites": ["local*"], "exclude_sites": ["other"], "priority": -5}
    status = backend.run(report, options=options, cpus=2, gpus=1, **placed)
    assert status.result == f"2 main lab {600 * 1024} _9_lives"
    assert (status.requested.gpus, status.requested.walltime) == (1, timedelta(minutes=10))
    assert "The argument cpus (2) overrides" in capfd.readouterr().out


def test_limits_are_told_apart_and_a_job_in_error_says_why(backend):
    greedy = "for _ in 1 2 3 4; do python3 -c 'import time; x = b\"x\" * (70 << 20); time.sleep(100)' & done; wait"
    handles = [
        backend.submit("sleep 100", walltime="2s"),
        backend.submit(greedy, memory="120M"),
        backend.submit("true", options={"hold": True}),
    ]
    backend.site.user("qalter", "-wd", "/no/such/place", handles[2]["job_id"])
    backend.hook.release(handles[2:])
    late, large, broken = backend.hook.wait(handles, timeout=180)
    assert (late.cause, large.cause, broken.cause) == ("walltime", "out_of_memory", "held")
    assert "can't chdir to /no/such/place" in broken.reason


def test_what_cannot_run_is_refused_by_name_and_leaves_no_job(backend):
    hook = BatchHook(backend.connect(deployment=backend.conn_id))
    for error, words, arguments in [
        (SubmitRefused, 'unknown queue "nope"', {"partition": "nope"}),
        (SubmitRefused, "no suitable queues", {"cpus": 99}),
        (SubmitRefused, "invalid option", {"options": {"nonsense": True}}),
        (InvalidInput, "cannot have nodes", {"nodes": 2}),
        (InvalidInput, "cannot have a type of GPU", {"gpus": "a100:1"}),
        (InvalidInput, "cannot have 't'", {"options": {"t": "1-3"}}),
        (InvalidInput, "'lots' is not a size", {"options": {"l": "h_vmem=lots"}}),
        (InvalidInput, "not a host's name", {"sites": ["a),h_rt=(1"]}),
    ]:
        with pytest.raises(error, match=words):
            hook.submit(JobSpec(command="true", **arguments))
    assert hook.jobs() == []


def test_cancel_ends_every_process_and_a_running_job_is_not_held(backend):
    file = backend.directory / "pid"
    handle = backend.submit(f"sleep 1000 & echo $! > {file}.new; mv {file}.new {file}; wait")
    wait_for(file.exists, 120)
    assert backend.site.live_keys("gridengine")[handle["job_id"]].endswith(handle["key"])
    [refusal] = backend.hook.hold([handle])
    assert (refusal.ok, refusal.detail) == (False, "it is running, and Grid Engine holds only jobs that wait")
    assert backend.hook.cancel([handle])[0].ok
    wait_for(lambda: backend.site.root("kill", "-0", file.read_text().strip(), check=False).returncode, 120)


def test_master_that_is_out_of_reach_is_an_outage_and_no_lost_or_refused_job(backend):
    handle = backend.submit("true", options={"hold": True})
    with backend.site.stopped("gridengine"):
        with pytest.raises(Outage, match=r"(?s)qstat failed with exit code 1: .*qmaster"):
            backend.hook.status([handle])
        with pytest.raises(Outage, match="no job id"):
            run_on_site(backend.conn_id, _submit_once)
    assert backend.hook.status([handle])[0].state == "held"

    assert backend.hook.cancel([handle])[0].ok
    [status] = backend.hook.status([handle])
    assert (status.state, status.reason) == ("cancelled", "it left the queue before it started")


async def _submit_once(site):
    submission = Submission(JobSpec(command="true"), "afb1:_:0:0:-1:0:0123456789ab", "name", "/nowhere", "/")
    await site.scheduler.submit_held(await site.scheduler.render(submission))


def test_command_line_checks_lists_steers_and_reaps(backend, capfd, monkeypatch):
    monkeypatch.setattr(_leftovers, "Database", Records)
    batch = Terminal(backend.connect(deployment=f"cli{backend.conn_id[-8:]}"), capfd)
    assert [row for row in batch.rows("check") if row["result"] != "ok"] == []

    closed = backend.connect(
        deployment=f"cli{backend.conn_id[-8:]}", defaults={"partition": "closed", "walltime": "1h"}
    )
    handle = submit_for(backend, command="echo hello; sleep 300", conn_id=closed).handle.to_json()
    assert [row["result"] for row in batch.rows("hold", handle["job_id"])] == ["ok"]
    assert [(row["task_id"], row["state"]) for row in batch.rows("jobs")] == [(OWNER.task_id, "held")]

    edits = ("--memory", "400M", "--cpus", "2")
    assert [row["result"] for row in batch.rows("resubmit", handle["job_id"], *edits)] == ["ok"]
    assert backend.hook.resubmit([handle], partition="main")[0].ok
    requested = backend.wait_state(handle, "running").requested
    assert (requested.cpus, requested.memory, requested.walltime) == (2, 400, timedelta(hours=1))
    wait_for(lambda: batch("logs", handle["job_id"]).out == "hello\n", 120)
    assert [row["result"] for row in batch.rows("reap", "--older-than", "0s", "--cancel")] == ["cancelled"]
    backend.wait_state(handle, "cancelled")


def test_routes_of_the_tab_show_and_steer_a_job(backend, view, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_UI", os.environ[f"AIRFLOW_CONN_{backend.conn_id.upper()}"])
    handle = view.submit("task", "echo hello; sleep 300", options={"hold": True}).handle
    assert re.search(r"Grid Engine.*held|held.*Grid Engine", view.state().text)
    assert view.press("release", handle.job_id).status_code == 200
    backend.wait_state(handle.to_json(), "running")
    wait_for(lambda: "running" in view.state().text, 120)
    assert view.press("cancel", handle.job_id).status_code == 200
    backend.wait_state(handle.to_json(), "cancelled")
