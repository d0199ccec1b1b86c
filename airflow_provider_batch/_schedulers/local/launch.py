"""What a supervisor is told about one job, and what it reports."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from airflow_provider_batch._model.status import Cause, State


class Launch(NamedTuple):
    """
    How to start a job. Paths are absolute.

    :param env: added to the variables that all jobs of the submission share
    :param append: keep what ``stdout`` and ``stderr`` already hold
    """

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    append: bool = True

    def dumps(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def loads(cls, text: str) -> Launch:
        return cls(**json.loads(text))


class Outcome(NamedTuple):
    """How a job ended. ``cpu_time`` is seconds and ``peak_memory`` bytes."""

    state: State
    cause: Cause | None = None
    reason: str = ""
    exit_code: int | None = None
    signal: int | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
