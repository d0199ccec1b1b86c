"""`airflow batch` on the real schedulers."""

import pytest

from airflow_provider_batch._schedulers.base import Snapshot
from airflow_provider_batch._schedulers.slurm.scheduler import SlurmScheduler
from airflow_provider_batch.cli import _leftovers
from tests.testbed.backend import on
from tests.unit.cli.tasks import OWNER, Records, submit_for
from tests.unit.cli.terminal import Terminal

FILES = {
    "slurm": '#!/bin/bash\n#SBATCH --time=5\necho "hello $1"\n',
    "htcondor": "executable = /bin/echo\narguments = hello who=$(who)\noutput = out\nqueue\n",
}
on_both = on("slurm-ssh", "htcondor")


@pytest.fixture
def batch(backend, capfd):
    return Terminal(backend.connect(deployment=f"cli{backend.conn_id[-8:]}"), capfd)


@on_both
def test_check_passes_every_step(batch):
    assert [row for row in batch.rows("check") if row["result"] != "ok"] == []


@on_both
def test_file_is_run_and_its_output_is_found_until_it_is_cleaned(backend, batch, monkeypatch):
    monkeypatch.chdir(backend.directory)
    (backend.directory / "job").write_text(FILES[backend.kind])
    assert "afb1:cli" in batch("run", "job", "who=you", "--dry-run").out
    assert not (backend.directory / "work").exists()

    ran = batch("run", "job", "who=you")
    assert ran.code == 0, ran
    assert "[stdout] hello who=you" in ran.out
    job_id = ran.out.splitlines()[-1].split()[2]
    assert batch("logs", job_id).out == "hello who=you\n"
    assert [row["result"] for row in batch.rows("clean", "--older-than", "0s")] == ["removed"]


@on_both
def test_job_is_listed_held_released_and_reaped(backend, batch, monkeypatch):
    monkeypatch.setattr(_leftovers, "Database", Records)
    handle = submit_for(backend, conn_id=batch.conn_id).handle.to_json()
    assert [row["result"] for row in batch.rows("hold", "--dag-id", OWNER.dag_id, "--run-id", OWNER.run_id)] == ["ok"]
    backend.wait_state(handle, "held")
    [row] = batch.rows("jobs")
    assert (row["task_id"], row["state"]) == (OWNER.task_id, "held")
    assert [row["result"] for row in batch.rows("release", row["job_id"])] == ["ok"]
    backend.wait_state(handle, "queued", "running")
    [row] = batch.rows("reap", "--older-than", "0s", "--cancel")
    assert (row["task_id"], row["result"]) == (OWNER.task_id, "cancelled")
    backend.wait_state(handle, "cancelled")


@on("slurm-ssh")
def test_check_says_which_step_fails(backend, batch):
    faults = {
        "login": {"fields": {"login": "nobody"}},
        "scheduler": {"login_setup": "export SLURM_CONF=/dev/null"},
        "job": {"defaults": {"partition": "missing"}},
    }
    for step, changes in faults.items():
        rows = batch.rows("check", conn_id=backend.connect(**changes), code=1)
        assert [row["step"] for row in rows if row["result"] == "failed" and row["fix"]] == [step]


@on("local")
def test_check_names_a_tar_that_we_cannot_use(backend, batch, monkeypatch):
    (backend.directory / "tar").write_text("#!/bin/sh\necho 'tar (busybox) 1.36.1'\n")
    (backend.directory / "tar").chmod(0o755)
    monkeypatch.setenv("PATH", str(backend.directory), prepend=":")
    [row] = [row for row in batch.rows("check", code=1) if row["result"] == "failed"]
    assert (row["step"], row["detail"]) == ("programs", "On this machine, tar is neither GNU's nor BSD's.")


@on("htcondor")
def test_missing_proxy_fails_check_and_renew_proxy(backend, batch):
    conn_id = backend.connect(x509_proxy=str(backend.directory / "missing"))
    rows = batch.rows("check", conn_id=conn_id, code=1)
    assert [row["step"] for row in rows if row["result"] == "failed"] == ["credential"]
    job_id = backend.submit("sleep 300")["job_id"]
    assert [row["result"] for row in batch.rows("renew-proxy", job_id, conn_id=conn_id, code=1)] == ["failed"]


@on("slurm")
def test_logs_finds_a_job_that_the_scheduler_has_forgotten(backend, batch, monkeypatch):
    job_id = backend.run("echo hello").job_id

    async def nothing(scheduler, handles):
        return [{} for _ in handles]

    async def empty_queue(scheduler, handles):
        return Snapshot(0, await nothing(scheduler, handles))

    monkeypatch.setattr(SlurmScheduler, "query", empty_queue)
    monkeypatch.setattr(SlurmScheduler, "history", nothing)
    assert batch("logs", job_id).out == "hello\n"
