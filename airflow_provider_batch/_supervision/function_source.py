"""A self-contained function as text that another Python can run."""

from __future__ import annotations

import ast
import builtins
import dis
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput


def source_of(function: Callable[..., Any]) -> dict[str, str]:
    """Without its decorators, and with every line at the number that it has in its file, for tracebacks."""
    function = inspect.unwrap(function)
    code = function.__code__
    if code.co_name == "<lambda>" or inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise InvalidInput(f"{code.co_name} must be a plain function: not a lambda, a coroutine or a generator.")
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError:
        raise InvalidInput(f"The source of {code.co_name} cannot be read, so it cannot be sent.") from None
    # Indented code needs a block around it. Removing the indentation would alter multi-line strings.
    opening = "if True:\n" if lines[0][0].isspace() else "\n"
    nodes = ast.walk(ast.parse(opening + "".join(lines)))
    definition = next(node for node in nodes if isinstance(node, ast.FunctionDef))
    body = lines[definition.lineno - 2 :]
    above = first + len(lines) - len(body) - 1

    defaults = [*definition.args.defaults, *filter(None, definition.args.kw_defaults)]
    used = {node.id for default in defaults for node in ast.walk(default) if isinstance(node, ast.Name)}
    used |= {*code.co_freevars, *_globals_read(code)}
    shadowed = function.__globals__.keys() | set(code.co_freevars)
    outside = sorted(
        name for name in used - {code.co_name, "__name__"} if name in shadowed or not hasattr(builtins, name)
    )
    if outside:
        raise InvalidInput(
            f"{code.co_name} uses {', '.join(outside)} from outside itself, and only the function is sent to the "
            "cluster. Import or define that inside the function, or pass it as an argument."
        )
    source = ("\n" * (above - 1) + opening if above else "") + "".join(body)
    return {"source": source, "filename": code.co_filename.rpartition("/")[2], "name": code.co_name}


def _globals_read(code: CodeType) -> set[str]:
    names = [(each.opname, each.argval) for each in _instructions(code) if each.opname.endswith("_GLOBAL")]
    written = {name for operation, name in names if operation == "STORE_GLOBAL"}
    return {name for operation, name in names if operation == "LOAD_GLOBAL"} - written


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
