"""What is Airflow's cannot go to the cluster. This much is quick enough to check while a DAG is parsed."""

from __future__ import annotations

import dis
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput

IS_AIRFLOWS = "is Airflow's, and a job has no Airflow. Pass what the function needs of it as an argument."


def is_airflow(module: object) -> bool:
    return str(module).partition(".")[0] in ("airflow", "airflow_provider_batch")


def is_airflows(value: object) -> bool:
    if isinstance(value, ModuleType):
        return is_airflow(value.__name__)
    return is_airflow((value if inspect.isclass(value) or inspect.isfunction(value) else type(value)).__module__)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def cells_of(function: Any) -> dict[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not set yet
            cells[name] = cell.cell_contents
    return cells


def check_own_names(function: Callable[..., Any]) -> None:
    """Only the names in the function itself. Those behind its helpers are checked before it is submitted."""
    if not inspect.isfunction(function := inspect.unwrap(function)):
        return
    cells = cells_of(function)
    for code in codes_in(function.__code__):
        known = {("LOAD_GLOBAL", name): function.__globals__.get(name) for name in code.co_names}
        known |= {("LOAD_DEREF", name): value for name, value in cells.items() if code is function.__code__}
        refused = [key for key, value in known.items() if key[1] != function.__name__ and is_airflows(value)]
        for each in dis.get_instructions(code) if refused else ():
            if (each.opname, each.argval) in refused:
                line = next(line for start, end, line in code.co_lines() if start <= each.offset < end)
                raise InvalidInput(
                    f"{function.__name__} cannot be sent to the cluster: it uses {each.argval} "
                    f"({os.path.basename(code.co_filename)}, line {line}), which {IS_AIRFLOWS}"
                )
