"""Shipping a tree's Python modules to the cluster."""

from __future__ import annotations

import ast
import hashlib
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput, Unreadable
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._model.units import MIB, format_size
from airflow_provider_batch._transport import files
from airflow_provider_batch._tree.journal import MAX_FILE_BYTES, Journal

MAX_CODE_BYTES = 8 * MIB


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


async def ship(journal: Journal, modules: Mapping[str, str]) -> None:
    """Jobs submitted from now on get this code."""
    data = json.dumps(modules, sort_keys=True).encode()
    digest = hashlib.sha256(data).hexdigest()[:16]
    if modules and digest not in (journal.state.code or ""):
        name = f"code-{digest}-{journal.state.position}-{os.getpid()}.json"  # never rewritten under a reader
        await files.write(journal.site.transport, journal.directory, {name: data})
        await journal.append({"event": "code", "file": name})


async def shipped(journal: Journal) -> dict[str, str]:
    if journal.state.code is None:
        return {}
    [content] = await journal.site.read(
        [files.Slice(path := f"{journal.directory}/{journal.state.code}", 0, MAX_FILE_BYTES)]
    )
    if content is None:
        raise Unreadable(f"The tree's code is gone from {path}. Clear its start task to begin afresh.")
    modules: dict[str, str] = json.loads(content.data)
    return modules
