"""What a name needs by the text of its module: the statements that bind it, and the names that those read."""

from __future__ import annotations

import ast
import copy
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._staging.python import statements
from airflow_provider_batch._staging.python.airflow_names import IS_AIRFLOWS, is_airflow
from airflow_provider_batch._staging.python.modules import Module, Modules, Scope
from airflow_provider_batch._staging.python.pieces import Gathered, Need, Piece, Refused, gather
from airflow_provider_batch._staging.python.statements import (
    Binding,
    Definition,
    Dotted,
    Import,
    is_source_of,
)

UNKNOWN = object()
_OF_EVERY_MODULE = ("__name__", "__doc__", "__package__", "__spec__", "__path__")


class Written:
    """
    A module is sent whole, unless it is a function's own file or imports Airflow. Of those, only the statements that
    are needed are sent.
    """

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._written: Gathered = {}
        self._statement = cache(self.statement)
        self.in_part: dict[Module, bool] = {}
        # What these names mean, whatever else binds them.
        self.functions: dict[tuple[Module, Scope, str], Piece] = {}
        # The values of enclosing functions' variables.
        self.cells: dict[tuple[Scope, str], Any] = {}

    def is_in_part(self, module: Module) -> bool:
        if module not in self.in_part:
            self.in_part[module] = module.is_dag_file or self._imports_airflow(module, set())
        return self.in_part[module]

    def _imports_airflow(self, module: Module, seen: set[Module]) -> bool:
        seen.add(module)
        for statement, block in statements.statements_in(module.tree):
            if isinstance(statement, Import) and not _is_optional(block):
                for dotted in (module.imported(statement, alias) for alias in statement.names):
                    others = (each for each, _ in self._on_the_way(dotted) if each not in seen)
                    if is_airflow(dotted[0]) or any(self._imports_airflow(each, seen) for each in others):
                        return True
        return False

    def live(self, need: Need) -> Any:
        name = need.dotted[0]
        return self.cells.get((need.scope, name), UNKNOWN) if need.scope else need.module.namespace.get(name, UNKNOWN)

    def needs_airflow(self, needs: Iterable[Need]) -> bool:
        for need in needs:
            try:
                gather([need], self.pieces_of)
            except Refused as refused:
                if str(refused).endswith(IS_AIRFLOWS):
                    return True
        return False

    def pieces_of(self, need: Need) -> list[Piece]:
        if need.dotted and (function := self.functions.get((need.module, need.scope, need.dotted[0]))):
            return [function]
        if need not in self._written:
            self._written[need] = []  # for a block that reads what it binds
            try:
                self._written[need] = list(self._read(need))
            except Refused:
                del self._written[need]
                raise
        return self._written[need]

    def _read(self, need: Need) -> Iterator[Piece]:
        module, scope = need.module, need.scope
        if need.statement:
            yield self._statement(module, scope, need.statement)
            return
        if not need.dotted:
            yield Piece(module) if self.is_in_part(module) else self._whole(module)
            return
        name = need.dotted[0]
        bindings = module.bindings(scope, name) or self._by_star(module, name)
        if not bindings and name in module.namespace and name not in _OF_EVERY_MODULE:
            yield Piece(module, is_value=True)
        for each in bindings:
            if each.block and statements.only_declares(each.block):
                with suppress(Refused):
                    block = self._statement(module, scope, each.block)
                    imports = self._imports(module, each.block, {need.dotted: each.statement.lineno}, eager=True)
                    if not self.needs_airflow([*block.needs, *imports]):
                        yield replace(block, needs=[*block.needs, *imports])
                        continue
            if each.alias:
                yield self._import_statement(module, each, need.dotted)
            elif each.block is None or (isinstance(each.statement, Definition) and each.statement not in scope):
                if len(bindings) == 1 or each.block is None or _may_have_made(each.statement, self.live(need)):
                    yield self._statement(module, scope, each.statement)
            elif module.namespace:
                yield Piece(module, is_value=True)
            else:  # only the function imports the module, so it has no values here
                yield self._statement(module, scope, each.block)

    def _by_star(self, module: Module, name: str) -> list[Binding]:
        def has(each: Binding) -> bool:
            assert isinstance(each.statement, ast.ImportFrom) and each.alias
            source = ".".join(module.imported(each.statement, each.alias)[:-1])
            local = self._modules.find(source)
            return hasattr(sys.modules.get(source), name) or bool(local and local.bindings((), name))

        return [each for each in module.bindings((), "*") if has(each)][-1:]

    def statement(
        self, module: Module, scope: Scope, statement: ast.stmt, replaced: Mapping[ast.expr, str] | None = None
    ) -> Piece:
        first = statements.first_line(statement)
        # An annotation may name what is not sent, or be too new for the cluster's Python.
        quoted = {each: repr(ast.unparse(each)) for each in statements.evaluated_annotations(statement)}
        text = module.text_of(statement, first, {**quoted, **(replaced or {})})
        try:
            read = statements.names_read(text)
        except SyntaxError as error:
            line = first + (error.lineno or 1) - 1
            raise Refused(
                f"cannot run outside the function around it ({module.label}, line {line}: {error.msg})."
            ) from None
        needs = [each for each in self.uses(module, scope, statement) if each.dotted[0] in read]
        annotations = statements.annotations_that_count(statement)
        wishes = [each for annotation in annotations for each in self.uses(module, scope, annotation)]
        uses = statements.uses_in(statement)
        optional = [each for each in ast.walk(statement) if isinstance(each, ast.Try) and _is_optional(each)]
        needs += self._imports(module, statement, uses, eager=False, less=optional)
        for block in optional:
            with suppress(InvalidInput):  # such as a syntax error in what it imports
                wishes += self._imports(module, block, uses, eager=False)
        return Piece(module, first, text, needs, wishes, column=statement.col_offset)

    def uses(self, module: Module, scope: Scope, node: ast.AST) -> list[Need]:
        return [
            Need(
                module,
                dotted,
                module.scope_of(dotted[0], scope),
                told=f"uses {dotted[0]} ({module.label}, line {line})",
            )
            for dotted, line in statements.uses_in(node).items()
        ]

    def _whole(self, module: Module) -> Piece:
        uses = statements.uses_in(module.tree)
        eager = self._imports(module, module.tree, uses, eager=True, is_whole=True)
        return Piece(module, needs=eager, wishes=self._imports(module, module.tree, uses, eager=False))

    def _imports(
        self,
        module: Module,
        node: ast.AST,
        uses: Mapping[Dotted, int],
        *,
        eager: bool,
        is_whole: bool = False,
        less: Iterable[ast.AST] = (),
    ) -> list[Need]:
        """Those that run with the node; or else all. One of Airflow in a function is left to fail there, or not."""
        needs: list[Need] = []
        left_out = {each for block in less for each in ast.walk(block)}
        for statement in (each for each in statements.imports_in(node, eager=eager) if each not in left_out):
            for alias in statement.names:
                if not is_airflow(module.imported(statement, alias)[0]) or (eager and not is_whole):
                    name = statements.bound_by(alias)
                    unused = () if name == "*" else (name, "__name__")
                    for dotted in [each for each in uses if each[0] == name] or [unused]:
                        needs += self._import_statement(module, Binding(name, statement, alias=alias), dotted).needs
        return needs

    def _import_statement(self, module: Module, binding: Binding, dotted: Dotted) -> Piece:
        statement, alias = copy.copy(binding.statement), binding.alias
        assert isinstance(statement, Import) and alias
        target, statement.names = module.imported(statement, alias), [alias]
        if is_airflow(target[0]):
            raise Refused(IS_AIRFLOWS)
        if alias.name == "*":
            target, used = target[:-1], (*target[:-1], *dotted)
        else:
            used = (*(target if alias.asname or isinstance(statement, ast.ImportFrom) else target[:1]), *dotted[1:])
        needs = self._import(target, used)
        return Piece(module, statement.lineno, ast.unparse(statement), needs, column=statement.col_offset)

    def _import(self, target: Dotted, used: Dotted) -> list[Need]:
        """``target`` is imported, and ``used`` is read of it."""
        needs = [Need(each) for each, _ in self._on_the_way(target)]
        for module, rest in self._on_the_way(used):
            is_further = bool(rest and self._modules.find(f"{module.name}.{rest[0]}"))
            needs.append(Need(module))
            if not self.is_in_part(module):
                continue
            names = [rest] if rest else [(name,) for name in _all_names(module)]
            needs += [
                Need(module, each, told=f"needs {each[0]} of {module.label}")
                for each in names
                if not is_further or module.bindings((), each[0])
            ]
        return needs

    def _on_the_way(self, dotted: Dotted) -> Iterator[tuple[Module, Dotted]]:
        """Importing ``a.b`` runs ``a`` too. With each module, what is left of the name."""
        for length in range(1, len(dotted) + 1):
            if module := self._modules.find(".".join(dotted[:length])):
                yield module, dotted[length:]

    def of_module(self, name: str) -> list[Need]:
        return self._import(tuple(name.split(".")), ())


def _is_optional(block: ast.stmt | None) -> bool:
    """Whether the cluster does without the imports in it."""
    if isinstance(block, ast.Try):
        return not any(isinstance(node, Import | ast.Raise) for each in block.handlers for node in ast.walk(each))
    return bool(block and statements.is_skipped_on_import(block))


def _all_names(module: Module) -> Iterator[str]:
    """For a module that is used as a whole, as by ``getattr``. Its imports of Airflow are not what is meant."""
    for each in module.all_bindings(()):
        source = (
            module.imported(each.statement, each.alias) if each.alias and isinstance(each.statement, Import) else ()
        )
        if each.name != "*" and not any(map(is_airflow, source[:1])):
            yield each.name


def _may_have_made(statement: ast.stmt, value: Any) -> bool:
    """Of several definitions, whether this is the one that has run. A class does not tell."""
    return not inspect.isfunction(value := inspect.unwrap(value)) or is_source_of(statement, value)
