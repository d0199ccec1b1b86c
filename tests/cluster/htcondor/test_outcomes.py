"""How jobs end. They are submitted together, so that the tests wait only once."""

import json
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_provider_batch._model.status import Cause, Hold, State
from tests.testbed.waiting import wait_for

ODD_DIRECTORY = "a b'c\"d,e$f$(g)$ENV(HOME)\\é"
ODD_TEXT = 'it\'s "so"; $(date) $ENV(HOME) $$ é \\'
PRINT = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
MISSING_OUTPUT = """
executable = /bin/sh
transfer_executable = false
arguments = "-c 'echo early >&2; exit 2'"
should_transfer_files = YES
transfer_output_files = result.dat
queue
"""
PRINTING = """
executable = /usr/bin/python3
transfer_executable = false
run = 1
arguments = print.py $(run) $(Process)
environment = OLD=a b;BOTH=file;MACRO=$(run)
queue 3
"""


@pytest.fixture(scope="module")
def jobs(pool):
    (pool.root / "print.py").write_text(PRINT)
    memory_policy = {"periodic_hold": "JobStatus == 2", "periodic_hold_reason": '"Job used too much memory"'}
    return {
        "success": pool.start("env; pwd", under=ODD_DIRECTORY, env={"SECRET": "hunter2"}),
        "exit": pool.start("exit 3"),
        "signal": pool.start("kill -SEGV $$"),
        "policy removal": pool.start("sleep 600", options={"periodic_remove": "JobStatus == 2"}),
        "memory": pool.start("sleep 600", options=memory_policy),
        "walltime": pool.start("sleep 600", walltime="1s"),
        "missing output": pool.start(source=MISSING_OUTPUT),
        "file": pool.start(source=PRINTING, macros={"run": "$(x)"}, env={"BOTH": ODD_TEXT}),
        "array": pool.start('echo "$BATCH_DIR"', under=ODD_DIRECTORY, size=4, max_running=2),
    }


def test_command_runs_in_a_directory_with_any_name(pool, jobs):
    handle = jobs["success"]
    [status] = pool.wait(handle, State.HELD)
    assert (status.state, status.exit_code, status.starts) == (State.SUCCEEDED, 0, 1)
    assert ODD_DIRECTORY in handle.directory
    assert (status.stdout, status.stderr) == (f"{handle.directory}/stdout", f"{handle.directory}/stderr")
    printed = Path(status.stdout).read_text().splitlines()
    assert {"HOME=/home/batch", "PATH=/usr/local/bin:/usr/bin:/bin", "SECRET=hunter2", handle.directory} <= {*printed}
    assert status.usage.node == "localhost"
    assert status.usage.queue_time is not None


def test_env_of_a_command_stays_out_of_its_ad(site, pool, jobs):
    pool.wait(jobs["success"])
    ad = "".join(site.user(tool, "-long", jobs["success"].job_id).stdout for tool in ("condor_q", "condor_history"))
    assert jobs["success"].key in ad
    assert "hunter2" not in ad


def test_exit_code_and_signal_are_told_apart(pool, jobs):
    [exited], [killed] = pool.wait(jobs["exit"]), pool.wait(jobs["signal"])
    assert (exited.state, exited.cause, exited.exit_code, exited.signal) == (State.FAILED, Cause.EXIT, 3, None)
    assert (killed.state, killed.cause, killed.exit_code, killed.signal) == (State.FAILED, Cause.SIGNAL, None, 11)


def test_job_removed_by_a_policy_is_cancelled_with_the_reason(pool, jobs):
    [status] = pool.wait(jobs["policy removal"])
    assert (status.state, status.cause, status.exit_code) == (State.CANCELLED, Cause.REMOVED, None)
    assert "PeriodicRemove" in status.reason


def test_policy_hold_that_names_memory_is_a_memory_hold(pool, jobs):
    [status] = pool.wait(jobs["memory"], State.HELD)
    assert (status.hold, status.reason) == (Hold.MEMORY, "Job used too much memory (hold code 3, subcode 0)")


def test_job_past_its_walltime_is_held_for_it(pool, jobs):
    [status] = pool.wait(jobs["walltime"], State.HELD)
    assert (status.hold, status.requested.walltime) == (Hold.WALLTIME, timedelta(seconds=1))


def test_hold_for_a_missing_output_keeps_the_exit_code(pool, jobs):
    [status] = pool.wait(jobs["missing output"], State.HELD)
    assert (status.hold, status.exit_code) == (Hold.PERMANENT, 2)
    assert "result.dat" in status.reason


def test_each_job_of_a_file_gets_macros_env_and_its_own_output(pool, jobs):
    for index, status in enumerate(pool.wait(jobs["file"], State.HELD)):
        assert status.stdout == f"{jobs['file'].directory}/stdout.{status.job_id}"
        argv, env = json.loads(Path(status.stdout).read_text())
        assert argv == ["$(x)", str(index)]
        assert (env["OLD"], env["BOTH"], env["MACRO"]) == ("a b", ODD_TEXT, "$(x)")
    assert index == 2


def test_throttled_array_runs_to_its_end_on_one_release(pool, jobs):
    statuses = pool.wait(jobs["array"])
    directories = [f"{jobs['array'].directory}/{index}" for index in range(4)]
    assert [Path(status.stdout).read_text().strip() for status in statuses] == directories
    assert [status.directory for status in statuses] == directories


def test_history_answers_for_a_bare_id_but_not_for_another_key(pool, jobs):
    handle = jobs["file"]
    bare = pool.scheduler.handle_for(handle.job_id)
    wait_for(lambda: sorted(pool.history([bare])[0]) == list(handle.members))
    ours, stranger = pool.history([handle, replace(handle, key=handle.key[:-1] + "x")])
    assert (sorted(ours), stranger) == (list(handle.members), {})
