import subprocess
import sys

import pytest

from airflow_provider_batch._model.key import Owner
from airflow_provider_batch.cli import _logs
from tests.unit.cli.tasks import submit_for


def test_definitions_load_none_of_the_commands_code():
    program = """
import sys, unittest.mock
sys.modules["airflow.cli.cli_config"] = unittest.mock.Mock()
import airflow_provider_batch.cli.definition
print(*[name for name in sys.modules if name.startswith("airflow_provider_batch.")])
"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    light = {"cli", "cli.definition", "_airflow", "_airflow.defaults", "_airflow.compat", "_airflow.compat_server"}
    assert {name.partition(".")[2] for name in loaded} == light


def test_jobs_lists_this_deployments_jobs_with_their_tasks(backend, batch):
    first = submit_for(backend, Owner("dag", "[/run]", "first", 2)).handle.job_id
    submit_for(backend, Owner("dag", "[/run]", "second"))
    submit_for(backend, conn_id=backend.connect(deployment="theirs"))
    assert [row["task_id"] for row in batch.rows("jobs")] == ["first", "second"]
    [row] = batch.rows("jobs", "--dag-id", "dag", "--task-id", "first")
    assert (row["job_id"], row["map_index"]) == (first, "2")
    assert "[/run]" in batch("jobs").out  # as text, not as markup


def test_cancel_by_task_spares_the_other_tasks(backend, batch):
    first, second = (submit_for(backend, Owner("dag", "run", name)).handle for name in ("first", "second"))
    [row] = batch.rows("cancel", "--dag-id", "dag", "--run-id", "run", "--task-id", "first")
    assert (row["job_id"], row["result"]) == (first.job_id, "ok")
    backend.wait_state(first.to_json(), "cancelled")
    assert [row["job_id"] for row in batch.rows("jobs")] == [second.job_id]


def test_one_bad_id_fails_the_command_but_not_the_other_jobs(backend, batch):
    handle = backend.submit("sleep 300")
    assert [row["result"] for row in batch.rows("cancel", "nonsense", handle["job_id"], code=1)] == ["failed", "ok"]
    backend.wait_state(handle, "cancelled")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["cancel"], "either by their ids"),
        (["cancel", "1", "--dag-id", "dag"], "either by their ids"),
        (["cancel", "--dag-id", "dag", "--run-id", ""], "--run-id is empty"),
        (["resubmit", "1", "--failed"], "not with ids"),
        (["resubmit", "1", "--memory", "lots"], "is not a size"),
        (["logs", "77"], "Job 77 is unknown"),
    ],
)
def test_bad_request_is_one_line(batch, words, message):
    ran = batch(*words)
    assert ran.code == 1
    assert message in ran.err.splitlines()[-1]


def test_failed_jobs_of_a_run_are_resubmitted(backend, batch):
    gate = backend.gate()
    gate.open()
    handle = submit_for(backend, command=f"{gate.command}; false").handle
    backend.hook.wait([handle.to_json()], timeout=120)
    [row] = batch.rows("resubmit", "--failed", "--dag-id", "dag", "--run-id", "run", "--memory", "1G")
    assert row["job_id_now"] not in ("", handle.job_id)
    assert backend.hook.wait([row["job_id_now"]], timeout=120)[0].requested.memory == 1024
    assert gate.starts == 2


def test_logs_keeps_the_streams_apart_and_counts_lines_across_reads(backend, batch, monkeypatch):
    monkeypatch.setattr(_logs, "_CHUNK_BYTES", 5)
    job_id = backend.run("seq 8 12; printf 'a\\nb' >&2").job_id
    for tail, out, err in [
        (0, "", ""),
        (1, "12\n", "b"),
        (3, "10\n11\n12\n", "a\nb"),
        (9, "8\n9\n10\n11\n12\n", "a\nb"),
    ]:
        ran = batch("logs", job_id, "--tail", tail)
        assert (ran.out, ran.err) == (out, err)


def test_follow_goes_on_until_the_job_has_ended(backend, batch, monkeypatch):
    gate, copy = backend.gate(), _logs._Copier.copy

    async def copy_then_open(*args):
        await copy(*args)
        gate.open()

    monkeypatch.setattr(_logs._Copier, "copy", copy_then_open)
    handle = backend.submit(f"echo before; {gate.command}; echo after")
    gate.wait_started()
    assert batch("logs", handle["job_id"], "--follow").out == "before\nafter\n"


@pytest.mark.parametrize(
    ("step", "extra", "detail", "fix"),
    [
        ("connection", {"work_dri": "/x"}, "work_dir", "Edit the connection"),
        ("work_dir", {"work_dir": "/dev/null/x"}, "/dev/null/x", "Set the extra work_dir"),
    ],
)
def test_check_names_the_failed_step_and_its_fix(backend, batch, step, extra, detail, fix):
    rows = batch.rows("check", conn_id=backend.connect(**extra), code=1)
    [failed] = [row for row in rows if row["result"] == "failed"]
    assert failed["step"] == step
    assert detail in failed["detail"]
    assert fix in failed["fix"]
    assert rows[-1]["result"] == "skipped"


def test_check_cancels_a_job_that_does_not_finish(backend, batch):
    blocker = backend.submit("sleep 300", cpus=16)
    rows = {row["step"]: row for row in batch.rows("check", "--timeout", "2s", code=1)}
    assert "had not ended after 2 s" in rows["job"]["detail"]
    assert [row["job_id"] for row in batch.rows("jobs")] == [blocker["job_id"]]
