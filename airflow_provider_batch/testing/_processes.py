"""Jobs of a ``FakeCluster`` as real processes, under the real wrapper and in real time."""

from __future__ import annotations

import os
import signal
import subprocess

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.status import Cause, State
from airflow_provider_batch.testing._cluster import FakeCluster, Job


class RealNodes:
    """Nothing watches the processes: their ends are noticed at the next call to the scheduler."""

    def __init__(self) -> None:
        self._processes: dict[Job, subprocess.Popen[bytes]] = {}

    def start(self, job: Job, cluster: FakeCluster) -> None:
        wrapper = f"{job.group.submission.directory}/{job_directory.WRAPPER}"
        with (
            open(f"{job.directory}/{job_directory.STDOUT}", "ab") as stdout,
            open(f"{job.directory}/{job_directory.STDERR}", "ab") as stderr,
        ):
            self._processes[job] = subprocess.Popen(
                ["bash", wrapper, *([] if job.index is None else [str(job.index)])],
                env={"PATH": os.environ["PATH"], "HOME": os.path.expanduser("~"), "BATCH_GUARDED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    def kill(self, job: Job) -> None:
        process = self._processes.pop(job)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def catch_up(self, cluster: FakeCluster) -> None:
        for job, process in list(self._processes.items()):
            if (code := process.poll()) is None:
                continue
            del self._processes[job]
            if code < 0:
                cluster.end(job, State.FAILED, Cause.SIGNAL, signal=-code)
            elif code:
                cluster.end(job, State.FAILED, Cause.EXIT, exit_code=code)
            else:
                cluster.end(job, State.SUCCEEDED, exit_code=0)
