"""How jobs and our own programs are started, and what a supervisor reports of a job."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from airflow_provider_batch._model.status import Cause, State

# The job's umask goes to its supervisor as this variable. One of an older release would refuse a new field.
UMASK = "AIRFLOW_BATCH_UMASK"
TASKS = "SLURM_NTASKS"


class Transfer(NamedTuple):
    """
    What a submit file says of files. Names are relative to ``Launch.cwd`` or to the scratch directory.

    :param is_enabled: the job runs in the scratch directory, and not in ``Launch.cwd``
    :param outputs: None means each new or changed file at the top of the scratch directory
    :param scratch: the scratch directory if that is kept, and otherwise where to make one
    """

    is_enabled: bool
    sends_executable: bool
    inputs: Sequence[str]
    outputs: Sequence[str] | None
    remaps: Mapping[str, str]
    keeps_paths: bool
    scratch: str
    keeps_scratch: bool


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
    transfer: Transfer | None = None

    @property
    def tasks(self) -> int | None:
        """Among which the job's CPUs are shared. A submit file has none, and its variables are the user's."""
        return int(self.env[TASKS]) if self.transfer is None and TASKS in self.env else None

    def dumps(self) -> str:
        return json.dumps({**self._asdict(), "transfer": self.transfer and self.transfer._asdict()})

    @classmethod
    def loads(cls, text: str) -> Launch:
        fields = json.loads(text)
        return cls(**{**fields, "transfer": fields["transfer"] and Transfer(**fields["transfer"])})


class Outcome(NamedTuple):
    """How a job ended, or why it is held. ``cpu_time`` is seconds and ``peak_memory`` bytes."""

    state: State
    cause: Cause | None = None
    reason: str = ""
    exit_code: int | None = None
    signal: int | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None


def python_command(module: str, library_file: str) -> list[str]:
    """
    Calls ``main`` of a module of this package, in a Python that starts quickly and has nothing of the worker's.

    It can import us and the library whose ``__init__.py`` is given.
    """
    own_file = sys.modules[__name__.partition(".")[0]].__file__ or ""
    roots = [os.path.dirname(os.path.dirname(os.path.abspath(path))) for path in (own_file, library_file)]
    # The first entry is the current directory, where a user's json.py would stand in for Python's.
    code = f"import sys; sys.path = sys.path[1:] + {roots!a}; from {__package__}.{module} import main; main()"
    return [sys.executable, "-S", "-X", "utf8", "-c", code]


def python_environment() -> dict[str, str]:
    """What some builds of Python need in order to start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
