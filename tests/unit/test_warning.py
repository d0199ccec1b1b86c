"""The wrapper takes the warning to the user's program, and harms nothing on the way."""

import os
import signal
import subprocess
import sys
import time
from datetime import timedelta

import pytest

from airflow_provider_batch._model.checkpoint import Link
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Rendered, Submission
from airflow_provider_batch._schedulers.local.execution import restore_signals
from airflow_provider_batch._staging.job_files import job_files
from airflow_provider_batch._staging.wrapper import link_file
from tests.testbed.waiting import wait_for

PROGRAM = """
import os, pathlib, signal, sys, time
def save(*_):
    time.sleep(0.3)
    pathlib.Path(os.environ["BATCH_CHECKPOINT_DIR"], "saved").touch()
    sys.exit(85)
if "late" in sys.argv:
    pathlib.Path("ready").touch()
    while not os.path.exists(".batch/warned"):
        time.sleep(0.05)
    time.sleep(0.3)
signal.signal(signal.SIGTERM if "term" in sys.argv else signal.SIGUSR1, save)
if "worker" in sys.argv and not os.fork():
    signal.signal(signal.SIGUSR1, lambda *_: pathlib.Path("worker-was-warned").touch())
    pathlib.Path("ready").touch()
    time.sleep(2)
    os._exit(0)
if "worker" not in sys.argv:
    pathlib.Path("ready").touch()
time.sleep(30)
"""
TRAIN = f"{sys.executable} -S train.py"


@pytest.fixture
def job(tmp_path):
    return tmp_path / "a 'job'"


@pytest.fixture
def run(job, tmp_path):
    def run(command, send=signal.SIGUSR1, *, to_all=False, checkpoint=True, env=(), **rendered):
        spec = JobSpec(command=command, checkpoint=checkpoint, files={"train.py": PROGRAM})
        files = job_files(Rendered(Submission(spec, "key", "name", str(job), str(job)), "", **rendered), Owner())
        for name, data in {**files, ".batch/link.sh": link_file(Link(str(tmp_path / "home"), number=4))}.items():
            (job / name).parent.mkdir(parents=True, exist_ok=True)
            (job / name).write_bytes(data)
        argv, env = ["/bin/bash", "-p", job / ".batch/run.sh"], {**os.environ, **dict(env)}
        with subprocess.Popen(argv, preexec_fn=restore_signals, env=env, start_new_session=True) as process:
            if send:
                wait_for((job / "ready").exists, interval=0.02)
                if to_all:
                    subprocess.run(["kill", f"-{send}", *pids_in_session(process.pid)])
                else:
                    process.send_signal(send)
        return ExitRecord.parse((job / ".batch/exit").read_bytes())

    return run


def pids_in_session(leader):
    return subprocess.run(["ps", "-o", "pid=", "-s", str(leader)], capture_output=True, text=True).stdout.split()


@pytest.mark.parametrize(
    "command",
    [
        TRAIN.split(),
        f"echo first; {TRAIN}; exit $?",
        f"set -o pipefail; {TRAIN} | cat",
        f"trap 'echo tidy' EXIT; {TRAIN}; exit $?",
        f"{TRAIN} & wait $!",
        f"timeout 60 sh -c '{TRAIN}; exit $?'",
        f"{TRAIN} late; exit $?",
        f"{TRAIN} worker",
        """trap 'touch "$BATCH_CHECKPOINT_DIR/saved"; exit 85' USR1; touch ready; while :; do sleep 0.1; done""",
        """trap : EXIT; trap 'touch "$BATCH_CHECKPOINT_DIR/saved"; exit 85' SIGUSR1; touch ready; sleep 30 & wait""",
    ],
)
def test_warning_reaches_whatever_catches_it_and_nothing_else(command, run, job, tmp_path):
    record = run(command)
    assert (record.exit_code, record.stopped, (tmp_path / "home/0/saved").exists()) == (85, False, True)
    assert not (job / "worker-was-warned").exists()


def test_warning_in_the_first_moment_of_a_job_is_not_lost(run):
    warn_the_wrapper = "read -r _ _ _ wrapper _ </proc/$PPID/stat; kill -s USR1 $wrapper"
    command = f"trap 'exit 85' USR1; {warn_the_wrapper}; for _ in {{1..1000}}; do sleep 0.02; done"
    assert all(run(command, None).exit_code == 85 for _ in range(15))


def test_program_that_does_not_catch_it_goes_on(run):
    assert run("touch ready; until [ -e .batch/warned ]; do sleep 0.1; done; sleep 0.3").exit_code == 0


def test_wrapper_keeps_the_time_itself(run):
    assert run(f"{TRAIN}; exit $?", None, checkpoint={"before": "59s"}, walltime=timedelta(minutes=1)).exit_code == 85


def test_eviction_is_a_warning_if_anything_catches_that_and_else_a_stop(run, job):
    assert run(f"{TRAIN}; exit $?", signal.SIGTERM).exit_code == 85
    (job / "ready").unlink()
    assert run("touch ready; exec sleep 30", signal.SIGTERM).signal == signal.SIGTERM


def test_program_may_finish_saving_when_term_has_ended_its_shell(run, tmp_path):
    record = run(f"{TRAIN} term; exit $?", signal.SIGTERM, to_all=True, env={"SLURM_TASK_PID": "1"})
    assert (record.signal, (tmp_path / "home/0/saved").exists()) == (signal.SIGTERM, True)


@pytest.mark.parametrize(
    ("command", "env"),
    [
        (f"sleep 20 & {TRAIN}; exit $?", {}),
        ("sleep 20 & touch ready; wait", {"_CONDOR_JOB_AD": "/dev/null"}),
    ],
    ids=["it has saved", "only the wrapper is signalled"],
)
def test_stopped_job_does_not_wait_for_what_it_leaves_running(command, env, run):
    began = time.monotonic()
    assert run(command, signal.SIGTERM, env=env).stopped
    assert time.monotonic() - began < 15


def test_signal_option_without_checkpoint_reaches_the_program(run, tmp_path):
    env = {"BATCH_CHECKPOINT_DIR": str(tmp_path)}
    assert run(f"{TRAIN}; exit $?", checkpoint=None, warning="USR1", env=env).exit_code == 85


def test_each_start_is_a_link_and_that_after_a_lost_job_gets_a_copy(run, tmp_path):
    count = 'echo $BATCH_CONTINUATION >> "$BATCH_CHECKPOINT_DIR/seen"'
    run(count, None)
    run(count, None)
    (tmp_path / "home/0.lost").touch()
    run(count, None)
    assert [(tmp_path / f"home/{each}/seen").read_text().split() for each in "01"] == [["4", "5"], ["4", "5", "6"]]


def test_transferred_job_is_ended_in_time_and_returns_only_a_checkpoint_that_has_changed(run, job):
    (job / ".batch/checkpoint.in").mkdir(parents=True)
    (job / ".batch/checkpoint.in/old").touch()
    assert run('[ -e "$BATCH_CHECKPOINT_DIR/old" ]', None, transfers=True).exit_code == 0
    assert not list(job.glob(".batch/checkpoint*/old"))
    limits = {"checkpoint": {"before": "58s"}, "walltime": timedelta(seconds=17)}
    record = run('sleep 0.1; touch "$BATCH_CHECKPOINT_DIR/new"; sleep 30', None, transfers=True, **limits)
    assert (record.out_of_time, (job / ".batch/checkpoint/new").exists()) == (True, True)
