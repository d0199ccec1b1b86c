"""One way to reach one scheduler, as the contract tests use it."""

from __future__ import annotations

import json
import shlex
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import JobStatus
from airflow_provider_batch.hooks.batch import BatchHook

if TYPE_CHECKING:
    import pytest

Value = TypeVar("Value")


class Backend:
    """
    A connection to the scheduler under test. As a context manager, it cancels at its end the jobs that it submitted.

    :param kind: the connection type
    :param directory: an empty one, which the test and the jobs see under the same path
    :param monkeypatch: pytest's fixture, with which connections are put in the environment
    :param extra: the connection's extras
    :param fields: its own fields, such as ``host`` and ``login``
    """

    def __init__(
        self,
        kind: str,
        directory: Path,
        monkeypatch: pytest.MonkeyPatch,
        *,
        extra: Mapping[str, Any] | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        self.kind, self.directory, self.monkeypatch = kind, directory, monkeypatch
        self.extra, self.fields = dict(extra or {}), dict(fields or {})
        self._handles: list[dict[str, Any]] = []
        self.conn_id = self.connect()
        self.hook = BatchHook(self.conn_id)

    def connection(self, **extra: Any) -> dict[str, Any]:
        """The connection as JSON has it, with these extras changed."""
        extra = {"work_dir": str(self.directory / "work"), "poll_interval": 0.5, **self.extra, **extra}
        return {"conn_type": self.kind, **self.fields, "extra": extra}

    def connect(self, *, fields: Mapping[str, Any] | None = None, **extra: Any) -> str:
        """The id of a new connection, with these fields and extras changed."""
        conn_id = f"c{uuid.uuid4().hex}"
        connection = {**self.connection(**extra), **(fields or {})}
        self.monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(connection))
        return conn_id

    def submit(self, command: Any = None, *, hook: BatchHook | None = None, **arguments: Any) -> dict[str, Any]:
        """Queue a job with these arguments of ``JobSpec``, and return its handle."""
        self._handles.append(handle := (hook or self.hook).submit(JobSpec(command=command, **arguments)))
        return handle

    def run(self, command: Any = None, **arguments: Any) -> JobStatus:
        """The same, but wait for the job's end."""
        return self.hook.wait([self.submit(command, **arguments)], timeout=180)[0]

    def wait_state(self, handle: Mapping[str, Any], *states: str) -> JobStatus:
        """Wait until the job is in one of these states."""

        def reached() -> JobStatus | None:
            [status] = self.hook.status([handle])
            return status if status.state in states else None

        return _until(reached, f"job {handle['job_id']} to be {' or '.join(states)}")

    def gate(self, name: str = "gate") -> Gate:
        """Its ``command`` runs until ``open()`` is called."""
        return Gate(self.directory / name)

    def clean_up(self) -> None:
        """Cancel the jobs of ``submit`` and ``run``."""
        self.hook.cancel(self._handles)

    def __enter__(self) -> Backend:
        return self

    def __exit__(self, *_: object) -> None:
        self.clean_up()


class Gate:
    """A job that counts its starts, and then runs until the test lets it end."""

    def __init__(self, path: Path) -> None:
        self.opened, self._starts = path.with_suffix(".open"), path.with_suffix(".starts")
        opened, starts = shlex.quote(str(self.opened)), shlex.quote(str(self._starts))
        self.command = f"echo started >> {starts}; until [ -e {opened} ]; do sleep 0.2; done"

    @property
    def starts(self) -> int:
        return len(self._starts.read_text().splitlines()) if self._starts.exists() else 0

    def wait_started(self, times: int = 1) -> None:
        _until(lambda: self.starts >= times, f"start {times} of the job")

    def open(self) -> None:
        self.opened.touch()


def _until(condition: Callable[[], Value | None], what: str) -> Value:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        if value := condition():
            return value
        time.sleep(0.25)
    raise TimeoutError(f"Waited two minutes for {what}")
