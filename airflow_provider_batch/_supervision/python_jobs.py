"""How a job starts the shipped Python runtime."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._supervision.job_files import runtime_file


def runtime_files() -> dict[str, str]:
    return {job_directory.PYTHON_RUNTIME: to_text(runtime_file("python_job.py"))}


def python_command(python: str | Sequence[str]) -> str:
    """Shell text. ``python`` is one program, or an argv. Unbuffered, so that prints show while the job runs."""
    program, *arguments = [python] if isinstance(python, str) else list(python) or [""]
    if not program:
        raise InvalidInput("python is empty. Name the interpreter on the cluster, such as 'python3'.")
    word = f"~/{shlex.quote(program[2:])}" if program.startswith("~/") else shlex.quote(program)
    return f'exec -- {word} {shlex.join([*arguments, "-u"])} "${{0%/*}}/python_job.py"'
