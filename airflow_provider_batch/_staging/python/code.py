"""The files and the command of a job that calls a Python function."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.call import VERSION
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.result import MAX_RESULT_BYTES
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._model.units import format_size
from airflow_provider_batch._staging.python.shipment import Shipment
from airflow_provider_batch._staging.wrapper import runtime_file

_RUNTIME = ("__init__", "calling", "job", "pickles", "results", "sources", "values")


def runtime_files() -> dict[str, str]:
    names = ("python_job.py", *(f"batch_runtime/{name}.py" for name in _RUNTIME))
    return {f".batch/{name}": to_text(runtime_file(name)) for name in names}


def code_files(modules: Mapping[str, str]) -> dict[str, str]:
    return runtime_files() | {f"{job_directory.PYTHON_LIBRARY}/{path}": text for path, text in modules.items()}


def function_files(
    shipment: Shipment,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    limit: int = MAX_RESULT_BYTES,
    context: Sequence[str] = (),
) -> dict[str, str]:
    """
    The arguments are encoded already. A result of more than ``limit`` bytes stays on the cluster.

    :param context: those of ``kwargs`` that only ``**context`` has asked for
    """
    given = {"args": args, "kwargs": kwargs, "context": context}
    call = json.dumps({"version": VERSION, "function": shipment.function, **given, "limit": limit})
    if len(call) > MAX_RESULT_BYTES:
        raise InvalidInput(f"The arguments are past the limit of {format_size(MAX_RESULT_BYTES)}. Pass a path.")
    return {**code_files(shipment.modules()), job_directory.PYTHON_CALL: call}


def python_command(python: str | Sequence[str], has_environment: bool = False) -> str:
    """Shell text. ``python`` is one program, or an argv. Unbuffered, so that prints show while the job runs."""
    program, *arguments = [python] if isinstance(python, str) else list(python) or [""]
    if not program:
        raise InvalidInput("python is empty. Name the interpreter on the cluster, such as 'python3'.")
    word = f"~/{shlex.quote(program[2:])}" if program.startswith("~/") else shlex.quote(program)
    if has_environment:
        word, arguments = '"$BATCH_ENVIRONMENT/bin/python"', []
    return f'exec -- {word} {shlex.join([*arguments, "-u"])} "${{0%/*}}/python_job.py"'
