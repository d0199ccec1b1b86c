"""The shell code around sbatch, with stand-ins for a race that the real programs lose only now and then."""

import asyncio
import os
import sys

from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._schedulers.slurm.cli import Shell
from airflow_provider_batch._schedulers.token import Token
from airflow_provider_batch._transport.local import LocalTransport

# As coreutils' does when the signal comes just after its fork, this ends without passing the signal on.
TIMEOUT = f"#!{sys.executable}\nimport os, subprocess, sys\nos.setpgid(0, 0)\nsubprocess.run(sys.argv[4:])\n"
SBATCH = "#!/bin/sh\necho 'sbatch: error: job queue full, sleeping and retrying' >&2; sleep 10; echo 227\n"


def test_retrying_sbatch_is_stopped_even_if_timeout_does_not_pass_the_signal_on(tmp_path, monkeypatch):
    for name, text in (("timeout", TIMEOUT), ("sbatch", SBATCH)):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    transport = LocalTransport()
    shell = Shell(transport, Token(Settings.parse({}, conn_id="hpc", conn_type="slurm"), transport), "hpc")
    _, answer = asyncio.run(shell.submit(["sbatch"], "", cwd=str(tmp_path), fallback="/"))
    assert (answer.returncode, answer.out.strip()) == (143, "")
    assert "queue full" in answer.err
