"""A tool that is not found is an outage while jobs wait, and a wrong connection before the first."""

import asyncio
import shutil

import pytest

from airflow_provider_batch._model.errors import InvalidInput, Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._schedulers import connect
from airflow_provider_batch._transport.local import LocalTransport

JOB = JobHandle("htcondor", "12", members=("12.0",), key=new_key(None, Owner(), 1))


async def submit(scheduler, directory, source=None, **spec):
    spec = JobSpec(**spec)
    submission = Submission(spec, JOB.key, "job", directory, directory, source, spec.remote_file)
    return await scheduler.submit_held(await scheduler.render(submission))


CALLS = {
    "condor_q": lambda scheduler, _: scheduler.query([JOB]),
    "condor_history": lambda scheduler, _: scheduler.history([JOB]),
    "condor_rm": lambda scheduler, _: scheduler.cancel([JOB], "done"),
    "condor_hold": lambda scheduler, _: scheduler.hold([JOB], "wait"),
    "condor_release": lambda scheduler, _: scheduler.release([JOB]),
    "condor_submit": lambda scheduler, where: submit(scheduler, where, command="true"),
    "condor_submit_dag": lambda scheduler, where: submit(scheduler, where, "JOB a a.sub", dag_file=f"{where}/a.dag"),
}


@pytest.mark.parametrize("tool", CALLS)
def test_missing_tool_is_both_an_outage_and_a_wrong_connection(tool, tmp_path, monkeypatch):
    for name in ("bash", "cat", "date", "mkdir", "tar"):
        (tmp_path / name).symlink_to(shutil.which(name))
    if tool != "condor_q":  # it is tried before a submission
        (tmp_path / "condor_q").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(tmp_path))
    scheduler = connect(Settings.parse({}, conn_id="pool", conn_type="htcondor"), LocalTransport())
    with pytest.raises(Outage, match=f"^{tool} .*not found") as error:
        asyncio.run(CALLS[tool](scheduler, str(tmp_path)))
    assert isinstance(error.value, InvalidInput)
