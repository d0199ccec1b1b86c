"""One way to reach one scheduler, as tests use it."""

import json
import shlex
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from airflow_provider_batch import BatchHook, JobSpec
from tests.testbed.waiting import wait_for


@dataclass
class Backend:
    """``directory`` is visible to the test and to jobs alike. ``site`` is None for the local backend."""

    kind: str
    directory: Path
    monkeypatch: object
    site: object = None
    ssh: bool = False
    extra: dict = field(default_factory=dict)
    fields: dict = field(default_factory=dict)

    def __post_init__(self):
        self._handles = []
        self.conn_id = self.connect()
        self.hook = BatchHook(self.conn_id)

    def connection(self, **extra):
        extra = {"work_dir": str(self.directory / "work"), "poll_interval": 0.5, **self.extra, **extra}
        if self.site is None:
            return {"conn_type": self.kind, "extra": {"slots": 16, **extra}}
        return {**self.site.connection(self.kind, ssh=self.ssh, **extra), **self.fields}

    def connect(self, *, fields=None, **extra):
        """The id of a new connection to this backend, with these extras changed."""
        conn_id = f"c{uuid.uuid4().hex}"
        connection = {**self.connection(**extra), **(fields or {})}
        self.monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(connection))
        return conn_id

    def submit(self, command=None, *, hook=None, **arguments):
        self._handles.append(handle := (hook or self.hook).submit(JobSpec(command=command, **arguments)))
        return handle

    def run(self, command=None, **arguments):
        return self.hook.wait([self.submit(command, **arguments)], timeout=180)[0]

    def wait_state(self, handle, *states):
        def reached():
            [status] = self.hook.status([handle])
            return status if status.state in states else None

        return wait_for(reached, timeout=120, what=f"job {handle['job_id']} to be {' or '.join(states)}")

    def gate(self, name="gate"):
        return Gate(self.directory / name)

    def clean_up(self):
        self.hook.cancel(self._handles)


class Gate:
    """A job that counts its starts, and then runs until the test lets it end."""

    def __init__(self, path):
        self.opened, self._starts = path.with_suffix(".open"), path.with_suffix(".starts")
        opened, starts = shlex.quote(str(self.opened)), shlex.quote(str(self._starts))
        self.command = f"echo started >> {starts}; until [ -e {opened} ]; do sleep 0.2; done"

    @property
    def starts(self):
        return len(self._starts.read_text().splitlines()) if self._starts.exists() else 0

    def wait_started(self, times=1):
        wait_for(lambda: self.starts >= times, timeout=120, what=f"start {times} of the job")

    def open(self):
        self.opened.touch()


def on(*names):
    """Run a test that uses the ``backend`` fixture on these backends only."""
    return pytest.mark.parametrize("backend", names, indirect=True)
