"""The local scheduler, driven step by step as supervision drives it."""

import asyncio
import socket
from pathlib import Path

import psutil

from airflow_provider_batch._model.key import Owner, new_key, token_of
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._schedulers import connect
from airflow_provider_batch._staging.job_files import job_files
from airflow_provider_batch._transport.local import LocalTransport
from tests.testbed.waiting import wait_for


class Backend:
    """Has the scheduler's own methods too, without the await."""

    def __init__(self, work_dir, **extra):
        self.work_dir = work_dir
        self.queue_directory = work_dir / ".local-queue" / socket.gethostname()
        settings = Settings.parse({"work_dir": str(work_dir), **extra}, conn_id="laptop", conn_type="batch_local")
        self.scheduler = connect(settings, LocalTransport())

    def handle_for(self, job_id):
        return self.scheduler.handle_for(job_id)

    def __getattr__(self, name):
        return lambda *arguments: asyncio.run(getattr(self.scheduler, name)(*arguments))

    def rendered(self, command=None, *, size=None, max_running=None, owner=None, **spec):
        key = new_key(None, owner or Owner(), 1)
        directory = str(self.work_dir / token_of(key))
        spec = JobSpec(command=command, **spec)
        file = spec.remote_file and Path(spec.remote_file)
        cwd = spec.cwd or (str(file.parent) if file else directory)
        source = file and file.read_text()
        return self.render(Submission(spec, key, "job", directory, cwd, source, spec.remote_file, size, max_running))

    def held(self, command=None, **spec):
        rendered = self.rendered(command, **spec)
        for name, content in job_files(rendered, Owner()).items():
            path = Path(rendered.submission.directory, name)
            (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
            if content is not None:
                path.write_bytes(content)
                path.chmod(0o700)
        return self.submit_held(rendered)

    def start(self, command=None, **spec):
        handle = self.held(command, **spec)
        assert all(result.ok for result in self.release([handle]))
        return handle

    def statuses(self, handle):
        return list(self.query([handle]).statuses[0].values())

    def states(self, *handles):
        return [status.state for jobs in self.query(handles).statuses for status in jobs.values()]

    def wait(self, handle):
        until(lambda: all(state.is_final for state in self.states(handle)))
        return self.statuses(handle)

    def run(self, command=None, **spec):
        (status,) = self.wait(self.start(command, **spec))
        return status

    def supervisors(self):
        processes = psutil.process_iter(["cmdline"])
        return [each for each in processes if str(self.queue_directory) in (each.info["cmdline"] or ())]

    def stop(self):
        if self.queue_directory.exists():
            self.cancel(self.find(""), "The test is over")
            until(lambda: not self.supervisors())


def until(condition):
    return wait_for(condition, interval=0.02)
