"""Shipping Python to the cluster: our runtime, one function's source, or a tree's modules."""

from __future__ import annotations

import ast
import builtins
import dis
import inspect
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._model.units import MIB, format_size
from airflow_provider_batch._staging.job_files import runtime_file

MAX_CODE_BYTES = 8 * MIB


def runtime_files() -> dict[str, str]:
    return {job_directory.PYTHON_RUNTIME: to_text(runtime_file("python_job.py"))}


def python_command(python: str | Sequence[str]) -> str:
    """Shell text. ``python`` is one program, or an argv. Unbuffered, so that prints show while the job runs."""
    program, *arguments = [python] if isinstance(python, str) else list(python) or [""]
    if not program:
        raise InvalidInput("python is empty. Name the interpreter on the cluster, such as 'python3'.")
    word = f"~/{shlex.quote(program[2:])}" if program.startswith("~/") else shlex.quote(program)
    return f'exec -- {word} {shlex.join([*arguments, "-u"])} "${{0%/*}}/python_job.py"'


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


def modules_of(function: Callable[..., Any]) -> dict[str, str]:
    """The function's module and the modules beside it that it imports, as text by path."""
    module = sys.modules[function.__module__]
    path = Path(inspect.getsourcefile(module) or "")
    depth = module.__name__.count(".") + (path.name == "__init__.py")
    if path.suffix != ".py" or (path.name != "__init__.py" and path.stem != module.__name__.rpartition(".")[2]):
        raise InvalidInput(
            f"root={function.__name__} is defined in the DAG file, which cannot be imported on the cluster. "
            "Move it to a plain module beside the DAG."
        )
    base = path.parents[depth]
    # Among installed packages, the neighbours are libraries that the cluster must have in its own right.
    only = module.__name__.partition(".")[0] if base.name in ("site-packages", "dist-packages") else None
    sources: dict[str, str] = {}
    wanted = [module.__name__]
    while wanted:
        for name, file in _files_of(wanted.pop(), base):
            if (relative := file.relative_to(base).as_posix()) in sources or only not in (None, name.partition(".")[0]):
                continue
            sources[relative] = to_text(data := file.read_bytes())
            wanted += _imports(data, file, name if file.name == "__init__.py" else name.rpartition(".")[0])
    if sum(map(len, sources.values())) > MAX_CODE_BYTES:
        raise InvalidInput(f"{path} and its imports are larger than the limit of {format_size(MAX_CODE_BYTES)}.")
    return sources


def _files_of(module: str, base: Path) -> Iterator[tuple[str, Path]]:
    """Importing ``a.b`` runs ``a`` too."""
    parts = module.split(".")
    for length in range(1, len(parts) + 1):
        stem = base.joinpath(*parts[:length])
        if found := next((file for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()), None):
            yield ".".join(parts[:length]), found


def _imports(source: bytes, file: Path, package: str) -> Iterator[str]:
    try:
        statements = ast.walk(ast.parse(source, file))
    except SyntaxError as error:
        raise InvalidInput(f"{file}, line {error.lineno}: {error.msg}") from None
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            above = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
            yield from (".".join(filter(None, (above, statement.module, alias.name))) for alias in statement.names)
