import os
import signal
import subprocess
import sys

import pytest

from airflow_provider_batch.cli._run import kind_of

SUBMIT_FILE = "executable = /bin/echo\narguments = $(word) $(Process)\noutput = out.$(Process)\nqueue 2\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (here := tmp_path / "my project").mkdir()
    monkeypatch.chdir(here)
    return here


def test_script_runs_here_with_its_arguments_and_its_output_is_shown(batch, here):
    (here / "job").write_bytes(b'\xef\xbb\xbf#!/bin/bash\r\n#SBATCH -t 5\r\necho "$PWD|$1|$2"\r\n')
    ran = batch("run", "job", "--", "a b", "--flag")
    assert ran.code == 0
    assert f"[stdout] {here}|a b|--flag" in ran.out


def test_one_failed_job_fails_the_command(batch, here):
    (here / "job").write_text("#!/bin/bash\n#SBATCH --array=0-1\nexit $((SLURM_ARRAY_TASK_ID * 3))\n")
    ran = batch("run", "job")
    assert ran.code == 1
    assert "1 succeeded, 1 failed" in ran.out
    assert "exit code 3" in ran.out


def test_submit_file_takes_macros_and_keeps_its_scratch_directory(batch, here):
    (here / "job").write_text(SUBMIT_FILE)
    assert batch("run", "--scratch", "kept", "job", "word=hello").code == 0
    assert (here / "out.1").read_text() == "hello 1\n"
    assert sorted(os.listdir(here / "kept")) == ["0", "1"]


def test_dry_run_prints_the_jobs_and_changes_nothing(batch, here, tmp_path):
    (here / "job").write_text(SUBMIT_FILE)
    before = set(tmp_path.rglob("*"))
    ran = batch("run", "job", "word=hello", "--dry-run", "--scratch", "kept")
    assert "/bin/echo hello 1" in ran.out
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (None, [], "is not a file"),
        ("echo hello\n", [], "Say which with --kind"),
        (SUBMIT_FILE, ["word"], "name=value"),
        ("#!/bin/sh\ntrue\n", ["--scratch", "s"], "only for a submit file"),
    ],
)
def test_bad_input_is_one_line(batch, here, text, words, message):
    if text:
        (here / "job").write_text(text)
    ran = batch("run", "job", *words)
    assert ran.code == 1
    assert message in ran.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("#!/bin/sh\ncat >x.sub <<E\nqueue\nE\n", "script"),
        ("#SBATCH -t 5\ntrue\n", "script"),
        ("#!/usr/bin/env condor_submit\nexecutable = a\nqueue\n", "submit-file"),
        ("Executable = a\n\tQUEUE x in (1, 2)\n", "submit-file"),
    ],
)
def test_kind_is_told_by_content(text, kind):
    assert kind_of(text, "job") == kind


def test_ctrl_c_cancels_the_job_and_no_database_or_connection_is_needed(backend, here, tmp_path):
    gate = backend.gate()
    (here / "job").write_text(f"#!/bin/bash\n{gate.command}\n")
    env = {**os.environ, "HOME": str(tmp_path), "AIRFLOW_HOME": str(tmp_path / "airflow")}
    with subprocess.Popen(
        [sys.executable, "-m", "airflow", "batch", "run", "job"],
        env=env,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell ignores it for background jobs
    ) as process:
        try:
            gate.wait_started()
        finally:
            process.send_signal(signal.SIGINT)
        _, said = process.communicate(timeout=120)
    assert process.returncode == 130
    assert "Cancelled" in said or "Cancelling" in said  # the second if the job was quicker than its submitter
    assert "Traceback" not in said
    hook = type(backend.hook)(backend.connect(work_dir=str(tmp_path / ".airflow-batch")))
    assert hook.wait(["1"], timeout=120)[0].state == "cancelled"
