"""The statements that may change what a name holds, such as ``TABLE[key] = 1``."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from functools import cache, lru_cache, reduce
from pathlib import PurePath
from typing import Any

from airflow_provider_batch._staging.python import statements
from airflow_provider_batch._staging.python.arguments import literal
from airflow_provider_batch._staging.python.modules import Module, Modules, Scope
from airflow_provider_batch._staging.python.pieces import Need, Refused
from airflow_provider_batch._staging.python.statements import Definition, Dotted, Function, effects_of
from airflow_provider_batch._staging.python.written import Written

_RUN_UNNAMED = ("__init__", "__new__", "__post_init__", "__call__", "__init_subclass__")
_SEEDS = ("seed", "manual_seed")


class Changes:
    def __init__(self, modules: Modules, text: Written) -> None:
        self._modules, self._text = modules, text
        self.of = cache(self._of)

    def _of(self, need: Need) -> list[Need]:
        module, scope, name = need.module, need.scope, need.dotted[0]
        value = self._text.live(need)
        if isinstance(value, PurePath | date | timedelta):
            return []
        names = {name} if isinstance(value, str | bytes | int | float) else _with_aliases(name, module, scope)
        is_data = type(value) in (list, dict, set) and literal(value)
        is_base = "__subclasses__" in need.dotted or (inspect.isclass(value) and "__init_subclass__" in vars(value))

        def is_direct(statement: ast.stmt) -> bool:
            is_called = not (inspect.isroutine(value) or inspect.isclass(value)) and isinstance(statement, Definition)
            effects = effects_of(statement)
            return name in effects.changed or bool(names & effects.written) or (is_called and name in effects.called)

        def is_indirect(statement: ast.stmt) -> bool:
            effects = effects_of(statement)
            if is_data and names & effects.given:
                return True
            if is_base and isinstance(statement, ast.ClassDef):
                made = self._text.live(Need(module, (statement.name,), scope))
                if inspect.isclass(made) and made is not value and value in made.__mro__:
                    return True
            return any(
                _changes_outer(each, names) or (names & effects.passed and _changes_a_parameter(each))
                for each in _functions_run_by(statement, module, scope, set())
            )

        return [
            _need_of(module, scope, each, block)
            for each, block in _running(module, scope)
            if is_direct(each) or (is_indirect(each) and not self._needs_airflow(module, scope, each))
        ]

    def of_import(self, need: Need) -> list[Need]:
        """Of a module beside the DAG: what this file sets in it, and what it and its imports register with it."""
        module, scope, name = need.module, need.scope, need.dotted[0]
        if not (homes := self._modules_behind(need)):
            return []

        def fills(statement: ast.stmt) -> bool:
            if name not in effects_of(statement).written:
                return False
            uses = (each for each in statements.uses_in(statement) if each[0] == name)
            holders = (self._live(module, scope, each[:-1]) for each in uses if each[-1] in statements.MUTATORS)
            return any(isinstance(one, list | dict | set) for one in holders)

        found = [
            _need_of(module, scope, each, block)
            for each, block in _running(module, scope)
            if name in effects_of(each).stored or fills(each) or self._registers(each, module, scope, homes)
        ]
        imports = (each for each, _ in _running(module, ()) if isinstance(each, ast.Import | ast.ImportFrom))
        for other in {statements.bound_by(alias): None for each in imports for alias in each.names}:
            if other not in (name, "*"):
                imported = Need(module, (other, "__name__"))
                with suppress(Refused):
                    others = (each for each in self._modules_behind(imported) - homes)
                    if any(self._registers(each, one, (), homes) for one in others for each, _ in _running(one, ())):
                        found.append(imported)
        return found

    def _modules_behind(self, need: Need) -> set[Module]:
        return {each.module for piece in self._text.pieces_of(need) for each in piece.needs} - {need.module}

    def _live(self, module: Module, scope: Scope, dotted: Dotted) -> Any:
        root = dotted and self._text.live(Need(module, dotted, module.scope_of(dotted[0], scope)))
        return reduce(lambda holder, name: getattr(holder, name, None), dotted[1:], root)

    def _registers(self, statement: ast.stmt, module: Module, scope: Scope, homes: set[Module]) -> bool:
        """Whether it has a decorator, from one of ``homes``, that changes something there."""
        for decorator in getattr(statement, "decorator_list", ()):
            found = self._live(module, scope, tuple(ast.unparse(getattr(decorator, "func", decorator)).split(".")))
            function = found.__func__ if inspect.ismethod(found) else found
            if not inspect.isfunction(function) or not (home := self._modules.of_object(function)) or home not in homes:
                continue
            outer = {each.name for each in home.all_bindings(())}
            for each, _ in home.definitions():
                if not (isinstance(each, Function) and statements.is_source_of(each, function)):
                    continue
                if _changes_outer(each, outer & _written_in(each)) or (
                    found is not function and _changes_a_parameter(each)
                ):
                    return not self._needs_airflow(module, scope, statement)
        return False

    def has_moved_on(self, need: Need, line: int) -> bool:
        """Whether a statement at this line would now read something else of the name than it did."""
        value = self._text.live(need)
        if isinstance(value, Iterator) or type(value).__module__.split(".")[:2] in (["random"], ["numpy", "random"]):
            return True
        if any(each.alias for each in need.module.bindings(need.scope, need.dotted[0])):
            seeds = (each for one, _ in _running(need.module, need.scope) for each in statements.uses_in(one))
            return "random" in need.dotted and any(each[0] == need.dotted[0] and each[-1] in _SEEDS for each in seeds)
        return bool(literal(value)) and any(each.statement and each.statement.lineno > line for each in self.of(need))

    def _needs_airflow(self, module: Module, scope: Scope, statement: ast.stmt) -> bool:
        return self._text.needs_airflow(self._text.uses(module, scope, statement))


def declares_global(node: ast.AST, name: str) -> bool:
    return any(isinstance(each, ast.Global) and name in each.names for each in ast.walk(node))


def _need_of(module: Module, scope: Scope, statement: ast.stmt, block: ast.stmt | None) -> Need:
    told = f"is changed by a statement ({module.label}, line {statement.lineno})"
    return Need(module, (), scope, block or statement, told)


@lru_cache(maxsize=32)
def _running(module: Module, scope: Scope) -> list[tuple[ast.stmt, ast.stmt | None]]:
    found = statements.statements_in(scope[-1] if scope else module.tree)
    return [(each, block) for each, block in found if not (block and statements.is_skipped_on_import(block))]


def _with_aliases(name: str, module: Module, scope: Scope) -> set[str]:
    """After ``part = TABLE["a"]``, a change of ``part`` is one of ``TABLE``."""
    names = {name}
    for statement, _ in _running(module, scope):
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Name | ast.Subscript | ast.Attribute):
            if statements.root_of(statement.value) in names:
                names |= {each.id for each in statement.targets if isinstance(each, ast.Name)}
        elif isinstance(statement, ast.For) and statements.root_of(statement.iter) in names:
            names |= {each.id for each in ast.walk(statement.target) if isinstance(each, ast.Name)}
    return names


def _functions_run_by(statement: ast.stmt, module: Module, scope: Scope, seen: set[str]) -> Iterator[Function]:
    """Those of this file that it calls, that making or deriving a class calls, and that these call."""
    effects = effects_of(statement)
    called = effects.called - seen
    seen |= called
    for name in called:
        owner, _, method = name.partition(".")
        for definition in (each.statement for each in module.bindings(module.scope_of(owner, scope), owner)):
            functions = [definition] if isinstance(definition, Function) and not method else []
            if isinstance(definition, ast.ClassDef):
                wanted = (method,) if method else _RUN_UNNAMED
                functions = [each for each in definition.body if isinstance(each, Function) and each.name in wanted]
                yield from _functions_run_by(definition, module, scope, seen)
            for function in functions:
                yield function
                for each in _inside(function):
                    yield from _functions_run_by(each, module, scope, seen)


def _inside(function: Function) -> Iterator[ast.stmt]:
    return (each for each in ast.walk(function) if isinstance(each, ast.stmt) and each is not function)


def _changes_outer(function: Function, names: Iterable[str]) -> bool:
    changed = {name for each in _inside(function) for name in effects_of(each).changed}.intersection(names)
    scopes = (each for each in ast.walk(function) if changed and isinstance(each, Function))
    own = {each.name for one in scopes for each in statements.bindings_in(one)}
    return any(name not in own or declares_global(function, name) for name in changed)


def _changes_a_parameter(function: Function) -> bool:
    """A new object's ``self`` is nothing that was passed."""
    parameters = [each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)]
    passed = set(parameters[function.name in _RUN_UNNAMED :])
    return bool(passed & _written_in(function))


def _written_in(function: Function) -> set[str]:
    return {name for each in _inside(function) for name in effects_of(each).written}
