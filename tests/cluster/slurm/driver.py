"""A Slurm scheduler on the real site, driven from plain test functions."""

import asyncio
import secrets
import shutil
from dataclasses import replace
from importlib.util import find_spec

import pytest

from airflow_provider_batch import _schedulers, _transport
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._staging.job_files import job_files
from airflow_provider_batch._transport import files
from tests.testbed.waiting import wait_for


def use_pyslurm(site, monkeypatch):
    """Point pyslurm at the site, or skip. It is not imported here, since that can end the process."""
    if find_spec("pyslurm") is None:
        pytest.skip("pyslurm is not installed: no release on PyPI matches the testbed's Slurm")
    monkeypatch.setenv("SLURM_CONF", shutil.copy(site.path("/etc/slurm/slurm.conf"), site.directory()))


class Driver:
    """The scheduler's coroutines are plain methods here: `driver.cancel([handle], "why")`."""

    def __init__(self, site, *, ssh=False, **extra):
        self.work_dir = site.directory()
        fields = site.connection("slurm", ssh=ssh, work_dir=self.work_dir, **extra)
        settings = Settings.parse(fields.pop("extra"), conn_id="hpc", **fields)
        self.transport = _transport.connect(settings)
        self.scheduler = _schedulers.connect(settings, self.transport)
        self.warnings = []
        self.loop = asyncio.new_event_loop()

    def __getattr__(self, name):
        return lambda *args: self.loop.run_until_complete(getattr(self.scheduler, name)(*args))

    def disconnect(self):
        self.close()
        self.loop.close()

    def prepare(
        self, command=None, *, source=None, path=None, folder=None, cwd=None, size=None, avoid_nodes=(), **arguments
    ):
        """Render a command, or a script with this `source` and perhaps `path`, and write its job directory."""
        spec = JobSpec(command=command, script=source and "job.sbatch", **arguments)
        directory = str(self.work_dir / (folder or secrets.token_hex(4)))
        key = new_key("test", Owner(task_id=directory), 1)
        submission = Submission(
            spec, key, "unnamed", directory, str(cwd or directory), source, size=size, avoid_nodes=avoid_nodes
        )
        submission = replace(submission, source_name=path and str(path), warn=self.warnings.append)
        rendered = self.render(submission)
        self.loop.run_until_complete(files.write(self.transport, directory, job_files(rendered, Owner())))
        return rendered

    def held(self, *args, **arguments):
        return self.submit_held(self.prepare(*args, **arguments))

    def start(self, *args, **arguments):
        handle = self.held(*args, **arguments)
        assert all(result.ok for result in self.release([handle]))
        return handle

    def statuses(self, *handles):
        return [status for found in self.query(handles).statuses for status in found.values()]

    def until(self, condition, *handles):
        """The statuses of all members, once each meets the condition."""

        def met():
            statuses = self.statuses(*handles)
            return statuses if all(map(condition, statuses)) else None

        return wait_for(met, details=lambda: self.statuses(*handles))

    def ended(self, *handles):
        return self.until(lambda status: status.state.is_final, *handles)

    def recorded(self, *handles):
        """The statuses of all members, once accounting has them."""

        def known():
            statuses = [status for found in self.history(handles) for status in found.values()]
            return statuses if len(statuses) >= sum(len(handle.members) or 1 for handle in handles) else None

        return wait_for(known)
