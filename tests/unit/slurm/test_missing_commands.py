"""A program or a service that is gone is an outage, and never an empty answer."""

import asyncio
import os
import shutil

import httpx
import pytest

from airflow_provider_batch import _transport
from airflow_provider_batch._model.errors import InvalidInput, Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._schedulers import connect

JOB = JobHandle("slurm", "227", members=("227",))


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The only directory on PATH. It holds bash, and no Slurm."""
    (tmp_path / "bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def install(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def slurm(host=None, **extra):
    settings = Settings.parse(extra, conn_id="hpc", conn_type="slurm", host=host)
    return connect(settings, _transport.connect(settings))


def assert_missing(call, message):
    with pytest.raises(Outage, match=message) as error:
        asyncio.run(call)
    assert isinstance(error.value, InvalidInput)


def test_missing_command_is_both_an_outage_and_a_wrong_connection(programs):
    assert_missing(slurm().query([JOB]), "squeue was not found .* login_setup")
    assert_missing(slurm().cancel([JOB], "done"), "scancel was not found")
    assert_missing(slurm().version(), "scontrol was not found")


def test_sacct_may_be_absent_only_until_it_has_answered(programs):
    scheduler = slurm()
    assert asyncio.run(scheduler.history([JOB])) == [{}]
    install(programs / "sacct", "true")
    assert asyncio.run(scheduler.history([JOB])) == [{}]
    (programs / "sacct").unlink()
    assert_missing(scheduler.history([JOB]), "sacct was not found")


def test_missing_bash_or_ssh_is_not_taken_for_a_site_without_accounting(programs):
    (programs / "bash").unlink()
    assert_missing(slurm().history([JOB]), "bash is not installed")
    assert_missing(slurm(host="127.0.0.1").history([JOB]), "ssh is not installed")


def test_submit_host_without_bash_is_a_missing_command(programs):
    (programs / "bash").unlink()
    (programs / "timeout").symlink_to(shutil.which("timeout", path=os.defpath))
    install(programs / "ssh", 'case "$*" in *" -G "*) exit ;; esac; for last; do :; done; exec /bin/sh -c "$last"')
    assert_missing(slurm(host="127.0.0.1").history([JOB]), "ended before sacct had finished: .*bash.* No such file")


def test_accounting_of_slurmrestd_may_be_absent_only_until_it_has_answered(monkeypatch):
    served = {"slurm"}

    async def answer(_, request):
        is_served = request.url.path.split("/")[1] in served
        return httpx.Response(200, json={"meta": {"plugin": {}}, "jobs": []}) if is_served else httpx.Response(404)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", answer)

    async def ask():
        scheduler = slurm(client="rest", rest_url="http://127.0.0.1", token="token")
        assert await scheduler.history([JOB]) == [{}]
        served.add("slurmdb")
        assert await scheduler.history([JOB]) == [{}]
        served.remove("slurmdb")
        with pytest.raises(Outage, match="does not serve slurmdb"):
            await scheduler.history([JOB])
        await scheduler.close()

    asyncio.run(ask())
