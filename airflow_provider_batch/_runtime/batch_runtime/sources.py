"""The user's modules: those in the job's library, and those that came with pickles."""

from __future__ import annotations

import ast
import importlib.machinery
import json
import linecache
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

# Airflow's name for a DAG file's module changes with its path. Here it is a module of this package.
DAG_PACKAGE = "batch_dags"
# The last line of a module that is sent in part. JSON follows: for each name, the statements it needs, from 0.
IN_PART = "# Sent in part: "

library = Path(__file__).parent.with_name("lib")
_carried: list[dict[str, str]] = []


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@cache
def _own() -> dict[str, str]:
    files = sorted(library.rglob("*.py"))
    return {file.relative_to(library).as_posix(): file.read_bytes().decode(errors="surrogateescape") for file in files}


def to_carry(modules: Iterable[object]) -> str | None:
    """As JSON, the source that a pickle needs if it names these modules."""
    libraries = [_own(), *_carried]
    is_needed = {module_name(path) for each in libraries for path in each}.intersection(modules)
    return json.dumps([each for each in libraries if each]) if is_needed else None


def take_in(libraries: list[dict[str, str]]) -> None:
    """What the job's own library has comes first, so that its classes are those of the objects that it is given."""
    _carried.extend(each for each in libraries if each not in _carried and each != _own())
    if _carried and _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), _Finder)
    for name in {module_name(path) for each in _carried for path in each}:
        if str(getattr(sys.modules.get(name), "__file__", "")).startswith(str(library)):
            _complete_on_demand(sys.modules[name])


def _versions(name: str, libraries: Sequence[dict[str, str]]) -> list[tuple[str, str]]:
    stem = name.replace(".", "/")
    return [(path, each[path]) for each in libraries for path in (f"{stem}/__init__.py", f"{stem}.py") if path in each]


def _needs(text: str) -> dict[str, list[int]] | None:
    last = text.rstrip("\n").rpartition("\n")[2]
    return json.loads(last.removeprefix(IN_PART)) if last.startswith(IN_PART) else None


def _parsed(path: str, text: str) -> list[ast.stmt]:
    linecache.cache[path] = (len(text), None, text.splitlines(True), path)
    return ast.parse(text.encode(errors="surrogateescape"), path).body


def _run(statements: list[ast.stmt], path: str, module: ModuleType) -> None:
    exec(compile(ast.Module(statements, []), path, "exec", dont_inherit=True), vars(module))


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> Any:
        folder = name.replace(".", "/") + "/"
        is_package = any(path.startswith(folder) for each in _carried for path in each)
        if not (is_package or _versions(name, _carried)):
            return None
        spec = importlib.machinery.ModuleSpec(name, cls)  # type: ignore[arg-type]
        if is_package or (library / folder).is_dir():
            spec.submodule_search_locations = [str(library / folder)]
        return spec

    @staticmethod
    def create_module(spec: object) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        own = _versions(module.__name__, [_own()])
        _complete_on_demand(module)
        for path, text in (own or _versions(module.__name__, _carried))[:1]:
            module.__file__ = str(library / path)
            if own or _needs(text) is None:
                _run(_parsed(path, text), path, module)


def _complete_on_demand(module: ModuleType) -> None:
    """Another function of the same file was sent other statements. Only those that a name needs are run."""
    done = {ast.dump(each) for own in _versions(module.__name__, [_own()]) for each in _parsed(*own)}

    def supply(name: str) -> Any:
        for path, text in _versions(module.__name__, _carried):
            statements, known = _parsed(path, text), set(vars(module))
            if (needs := _needs(text)) is None:
                needs = {one: list(range(len(statements))) for each in statements for one in _binds(each)}
            needed = needs.get(name, ())
            for index, statement in enumerate(statements):
                if index in needed and ast.dump(statement) not in done and not _binds(statement) & known:
                    done.add(ast.dump(statement))
                    _run([statement], path, module)
            if name in vars(module):
                return vars(module)[name]
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module).setdefault("__getattr__", supply)


def _binds(statement: ast.stmt) -> set[str]:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    return {getattr(statement, "name", ""), *(each.id for each in targets if isinstance(each, ast.Name))}
