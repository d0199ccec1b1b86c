"""The HTCondor scheduler with plain, blocking methods, and with the little of supervision that its tests need."""

import asyncio
import secrets
from dataclasses import replace

from airflow_provider_batch import _schedulers, _transport
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._staging.job_files import job_files
from airflow_provider_batch._transport import files
from tests.testbed.waiting import wait_for

NEVER_MATCHES = {"requirements": "false"}


def bindings(site, **extra):
    return {"client": "bindings", "pool": site.collector, "token": site.token, **extra}


class Pool:
    def __init__(self, site, *, ssh=False, **extra):
        self.root = site.directory()
        self.deployment = secrets.token_hex(4)
        fields = site.connection("htcondor", ssh=ssh, work_dir=self.root, **extra)
        settings = Settings.parse(fields.pop("extra"), conn_id="pool", **fields)
        self.has_submitted = False
        self.warnings = []
        self._loop = asyncio.new_event_loop()
        self.scheduler = _schedulers.connect(settings, _transport.connect(settings))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            if self.has_submitted:
                self.cancel(self.find(f"afb1:{self.deployment}:"), "the test is over")
        finally:
            self.close()
            self._loop.close()

    def __getattr__(self, name):
        method = getattr(self.scheduler, name)
        return lambda *args: self.run(method(*args))

    def run(self, coroutine):
        return self._loop.run_until_complete(coroutine)

    def prepare(self, command=None, *, source=None, under="jobs", size=None, max_running=None, avoid_nodes=(), **spec):
        """Render a command, or a submit file's text, and make its directory."""
        directory = str(self.root / under / secrets.token_hex(4))
        submission = Submission(
            JobSpec(command=command, submit_file=None if source is None else "job.sub", **spec),
            new_key(self.deployment, Owner(), 0),
            spec.get("name", "a test"),
            directory,
            spec.get("cwd") or (directory if source is None else str(self.root)),
            size=size,
            max_running=max_running,
            avoid_nodes=avoid_nodes,
            warn=self.warnings.append,
        )
        if source is not None:
            submission = replace(submission, source=source, source_name=str(self.root / "job.sub"))
        rendered = self.render(submission)
        self.run(files.write(self.scheduler.transport, directory, job_files(rendered, Owner())))
        self.has_submitted = True
        return rendered

    def submit(self, *args, **options):
        return self.submit_held(self.prepare(*args, **options))

    def start(self, *args, **options):
        handle = self.submit(*args, **options)
        assert all(result.ok for result in self.release([handle]))
        return handle

    def statuses(self, handle):
        """Of each member that the queue or history knows, in order."""
        known = dict(self.query([handle]).statuses[0])
        if missing := [member for member in handle.members if member not in known]:
            known |= self.history([handle.only(missing)])[0]
        return [known[member] for member in handle.members if member in known]

    def status(self, handle):
        [status] = self.statuses(handle)
        return status

    def wait(self, handle, *states):
        """The statuses, once every member is final or in one of these states."""

        def settled():
            statuses = self.statuses(handle)
            is_there = [status.state.is_final or status.state in states for status in statuses]
            return statuses if len(statuses) == len(handle.members) and all(is_there) else None

        return wait_for(settled, what=f"cluster {handle.job_id}", details=lambda: str(self.statuses(handle)))
