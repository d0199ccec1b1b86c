"""The helper process around a stand-in for pyslurm, which can be made to wait in the middle of a call."""

import asyncio

import pytest

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._schedulers.slurm.pyslurm_client import _Library
from tests.testbed.waiting import wait_for

PYSLURM = """
import os, pathlib, time, types
__version__ = "24.11.0"
class RPCError(Exception): pass
class slurmctld:
    class Config:
        load = lambda: types.SimpleNamespace(version="24.11.5")
class JobSubmitDescription:
    def __init__(self, **fields): pass
    def submit(self):
        pathlib.Path(__file__).with_name("begun").touch()
        while not pathlib.Path(__file__).with_name("gate").exists():
            time.sleep(0.02)
        return os.getpid()
"""


def test_new_token_gets_a_new_process_without_cutting_short_a_submission(tmp_path, monkeypatch):
    (tmp_path / "pyslurm.py").write_text(PYSLURM)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("SLURM_CONF", raising=False)

    async def submit_across_a_renewal():
        library = _Library()

        def submit(token):
            return asyncio.create_task(library.call("submit", token, {"description": {"script": "true"}}, 60))

        try:
            first = submit("old")
            await asyncio.to_thread(wait_for, (tmp_path / "begun").exists)
            second = submit("new")
            await asyncio.sleep(0)  # it has now seen that its token is another
            (tmp_path / "gate").touch()
            return await asyncio.gather(first, second)
        finally:
            await library.close()

    old_process, new_process = asyncio.run(submit_across_a_renewal())
    assert old_process != new_process


def test_pyslurm_that_cannot_tell_the_sites_version_is_refused_by_name(tmp_path, monkeypatch):
    (tmp_path / "pyslurm.py").write_text(PYSLURM.replace('version="24.11.5"', ""))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("SLURM_CONF", raising=False)

    async def ask():
        library = _Library()
        try:
            await library.call("config", None, {}, 60)
        finally:
            await library.close()

    with pytest.raises(InvalidInput, match=r"pyslurm 24\.11\.0 is too old"):
        asyncio.run(ask())
