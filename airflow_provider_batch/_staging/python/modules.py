"""The user's own modules: the DAG file, and those beside it."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import linecache
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._runtime.batch_runtime.sources import DAG_PACKAGE
from airflow_provider_batch._staging.python.airflow_names import is_airflow
from airflow_provider_batch._staging.python.statements import (
    IS_SCRIPT,
    Binding,
    Definition,
    Dotted,
    Function,
    Import,
    bindings_in,
    nested,
)

# The functions around a statement, outermost first.
Scope = tuple[Function, ...]


@dataclass(eq=False)
class Module:
    """``name`` is its name on the cluster. ``namespace`` has its globals here, if it has been imported."""

    name: str
    file: Path
    namespace: Mapping[str, Any]
    _bindings: dict[Scope, dict[str, list[Binding]]] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return self.name.replace(".", "/") + ("/__init__.py" if self.file.name == "__init__.py" else ".py")

    @property
    def label(self) -> str:
        return self.file.name if self.is_dag_file else self.path

    @property
    def is_dag_file(self) -> bool:
        return self.name.startswith(f"{DAG_PACKAGE}.")

    @cached_property
    def lines(self) -> list[str]:
        linecache.checkcache(str(self.file))
        return linecache.getlines(str(self.file), dict(self.namespace))

    @cached_property
    def tree(self) -> ast.Module:
        try:
            return ast.parse("".join(self.lines))
        except SyntaxError as error:
            raise InvalidInput(f"{self.file}, line {error.lineno}: {error.msg}") from None

    def bindings(self, scope: Scope, name: str) -> list[Binding]:
        if scope not in self._bindings:
            found = self._bindings[scope] = {}
            for each in self.all_bindings(scope):
                found.setdefault(each.name, []).append(each)
        return self._bindings[scope].get(name, [])

    def all_bindings(self, scope: Scope) -> Iterator[Binding]:
        is_script = self.namespace.get("__name__") == "__main__"
        for each in bindings_in(scope[-1] if scope else self.tree):
            if is_script or not (isinstance(each.block, ast.If) and ast.unparse(each.block.test) == IS_SCRIPT):
                yield each

    def scope_of(self, name: str, seen_from: Scope) -> Scope:
        while seen_from and not self.bindings(seen_from, name):
            seen_from = seen_from[:-1]
        return seen_from

    def definitions(self, node: ast.AST | None = None, scope: Scope = ()) -> Iterator[tuple[Definition, Scope]]:
        for each in nested(node or self.tree):
            if isinstance(each, Definition):
                yield each, scope
            yield from self.definitions(each, (*scope, each) if isinstance(each, Function) else scope)

    def imported(self, statement: Import, alias: ast.alias) -> Dotted:
        if isinstance(statement, ast.Import):
            return tuple(alias.name.split("."))
        above = self.path.split("/")[: -statement.level] if statement.level else []
        return (*above, *filter(None, (statement.module or "").split(".")), alias.name)

    def text_of(self, statement: ast.stmt, first: int, replaced: Mapping[ast.expr, str]) -> str:
        """From line ``first`` on, at the left margin, with as many lines as it has here."""
        lines = [line.encode() for line in self.lines]
        assert statement.end_lineno
        is_compound = any(nested(statement))
        lines[statement.end_lineno - 1] = lines[statement.end_lineno - 1][: statement.end_col_offset]
        for old in sorted(replaced, key=lambda node: (-node.lineno, -node.col_offset)):
            assert old.end_lineno
            before, after = lines[old.lineno - 1][: old.col_offset], lines[old.end_lineno - 1][old.end_col_offset :]
            breaks = "\n" * (old.end_lineno - old.lineno)
            new = before + (f"({replaced[old]}{breaks})" if breaks else replaced[old]).encode() + after
            lines[old.lineno - 1 : old.end_lineno] = new.splitlines(True)
        margin = lines[first - 1][: statement.col_offset]
        strings = [each for each in ast.walk(statement) if isinstance(each, ast.Constant | ast.JoinedStr)]
        in_strings = {number for each in strings for number in range(each.lineno + 1, (each.end_lineno or 0) + 1)}
        return b"".join(
            line.removeprefix(margin) if number == first or (is_compound and number not in in_strings) else line
            for number, line in enumerate(lines[first - 1 : statement.end_lineno], first)
        ).decode()


class Modules:
    """Finds them in ``folders``, and in whatever Python searches above or below these. Libraries are not among them."""

    def __init__(self, folders: Iterable[str], left_out: Iterable[str]) -> None:
        self._left_out = [Path(each).resolve() for each in left_out]
        own = [Path(each).resolve() for each in folders]
        searched = [Path(each).resolve() for each in sys.path if each]
        near = [each for each in searched if any(each.is_relative_to(one) or one.is_relative_to(each) for one in own)]
        # With each, the only package that counts there, if it is one among installed ones.
        self._bases: list[tuple[Path, str | None]] = [(each, None) for each in (*near, *own) if not _is_library(each)]
        self._found: dict[str, Module | None] = {}

    def of_function(self, function: Any) -> Module:
        """Wherever that is, the modules beside it count too."""
        namespace, file = function.__globals__, Path(function.__code__.co_filename)
        name = str(namespace.get("__name__"))
        base = _base_of(name, file) or file.parent
        self._bases.append((base.resolve(), name.partition(".")[0] if _is_library(base) else None))
        return self._of(name, file, namespace)

    def of_object(self, named: Any) -> Module | None:
        """That of a class or a function, unless it is a library's."""
        named = inspect.unwrap(named)
        namespace = getattr(named, "__globals__", None) or getattr(sys.modules.get(named.__module__), "__dict__", {})
        name, file = str(namespace.get("__name__")), Path(namespace.get("__file__") or "")
        if file.suffix != ".py" or _base_of(name, file) or _is_library(file):
            return self.find(name)
        return self._of(name, file, namespace)

    def _of(self, name: str, file: Path, namespace: Mapping[str, Any]) -> Module:
        if not _base_of(name, file):
            name = f"{DAG_PACKAGE}.{re.sub(r'^(?=[0-9])|[^0-9A-Za-z_]', '_', file.stem)}"
        module = self._found[name] = self._found.get(name) or Module(name, file, namespace)
        if module.file.resolve() != file.resolve():
            raise InvalidInput(f"{module.file} and {file} would be the same module on the cluster. Rename one.")
        return module

    def find(self, name: str) -> Module | None:
        if name not in self._found:
            self._found[name] = next(self._candidates(name), None)
        return self._found[name]

    def _candidates(self, name: str) -> Iterator[Module]:
        top = name.partition(".")[0]
        for base, only in self._bases:
            stem = base.joinpath(*name.split("."))
            for file in (stem / "__init__.py", Path(f"{stem}.py")):
                if any(map(file.is_relative_to, self._left_out)):
                    continue
                if only in (None, top) and not is_airflow(top) and file.is_file() and not _is_hidden(top, base):
                    yield Module(name, file, getattr(sys.modules.get(name), "__dict__", {}))


def _base_of(name: str, file: Path) -> Path | None:
    """Where ``import name`` has found the file. Airflow loads a DAG file under a name that leads nowhere."""
    parts, stem = name.split("."), file.parent if file.name == "__init__.py" else file.with_suffix("")
    return stem.parents[len(parts) - 1] if list(stem.parts[-len(parts) :]) == parts else None


def _is_library(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(
        sysconfig.get_path("stdlib")
    )


def _is_hidden(top: str, base: Path) -> bool:
    """A DAG file called ``statistics.py`` is not what ``import statistics`` means."""
    with suppress(ValueError, ImportError):
        if (spec := importlib.util.find_spec(top)) and spec.origin:
            origin = Path(spec.origin)
            return (origin.parent if spec.submodule_search_locations else origin).parent.resolve() != base
    return False
