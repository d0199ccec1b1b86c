"""What a function and its arguments need. A name that no statement could make anew is sent as its value."""

from __future__ import annotations

import ast
import builtins
import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from airflow_provider_batch._runtime.batch_runtime.values import CannotCross
from airflow_provider_batch._staging.python import statements
from airflow_provider_batch._staging.python.airflow_names import cells_of
from airflow_provider_batch._staging.python.arguments import Arguments, literal
from airflow_provider_batch._staging.python.modules import Module, Modules, Scope
from airflow_provider_batch._staging.python.pieces import Gathered, Need, Piece, Refused, gather
from airflow_provider_batch._staging.python.statements import (
    Assignment,
    Binding,
    Function,
    is_source_of,
)
from airflow_provider_batch._staging.python.written import UNKNOWN, Written


class Needs:
    def __init__(self, modules: Modules, text: Written) -> None:
        self._modules, self._text = modules, text
        self._chosen: Gathered = {}

    def of_function(self, function: Any) -> Need:
        """Exactly this function, whatever its name means in its file by now, and without Airflow's decorators."""
        inner = inspect.unwrap(function)
        module = self._modules.of_function(inner)
        self._text.in_part[module] = True
        definition, scope = _definition_of(inner, module)
        need = Need(module, (definition.name,), scope)
        self._note_cells(inner, module, set())
        if (module, scope, definition.name) in self._text.functions:
            return need
        self._text.functions[module, scope, definition.name] = Piece(module)  # a default may name it
        if function is not inner and not definition.decorator_list:
            raise Refused("is wrapped by a call, which cannot be repeated there. Write that as a decorator.")
        kept: list[ast.expr] = []
        for decorator in reversed(definition.decorator_list if function is not inner else []):
            if self._text.needs_airflow(self._text.uses(module, scope, decorator)):
                break
            kept.insert(0, decorator)
        bare = copy.copy(definition)
        bare.decorator_list = kept
        # A default such as ``name=name`` in a loop has the value of its own turn.
        written = [*definition.args.defaults, *filter(None, definition.args.kw_defaults)]
        defaults = zip(written, [*(inner.__defaults__ or ()), *(inner.__kwdefaults__ or {}).values()], strict=False)
        sent = {
            node: self._as_source(value, "a default")
            for node, value in defaults
            if _has_values(gather(self._text.uses(module, scope, node), self._text.pieces_of))
        }
        piece = self._text.statement(module, scope, bare, {node: text for node, (text, _) in sent.items()})
        for each in piece.needs:
            if each.module is module and each.dotted and not self._is_defined(each):
                raise Refused(f"{each.told}, which is not defined.")
        held = [each for _, needs in sent.values() for each in needs]
        self._text.functions[module, scope, definition.name] = replace(piece, needs=[*piece.needs, *held])
        return need

    def _is_defined(self, need: Need) -> bool:
        module, name = need.module, need.dotted[0]
        is_known = name in module.namespace or hasattr(builtins, name) or module.bindings(need.scope, name)
        return bool(is_known) or _declares_global(module.tree, name)

    def _note_cells(self, value: Any, module: Module, seen: set[int]) -> None:
        """The variables of enclosing functions live on only in the functions that use them."""
        if id(value) in seen:
            return
        seen.add(id(value))
        inside = [getattr(value, name, None) for name in ("__wrapped__", "__func__", "fget")] * _is_code(value)
        if inspect.isclass(value) and "<locals>" in value.__qualname__:
            inside = list(vars(value).values())
        elif inspect.isfunction(value) and value.__globals__ is module.namespace and value.__closure__:
            scope = next((at for each, at in module.definitions() if is_source_of(each, value)), None)
            for name, held in cells_of(value).items() if scope else ():
                key = (module.scope_of(name, scope or ()), name)
                if self._text.cells.setdefault(key, held) is not held:
                    raise Refused(f"needs two closures whose {name} differs. Pass that as an argument.")
            inside += cells_of(value).values()
        for each in inside:
            self._note_cells(each, module, seen)

    def arguments(self, needs: list[Need]) -> Arguments:
        """What the classes and functions among them need is added to ``needs``."""

        def locate(named: Any) -> str | None:
            if (module := self._modules.of_object(named)) is None:
                return None
            *around, name = named.__qualname__.split(".<locals>.")
            scope: Scope = ()
            if not self._text.is_in_part(module):
                needs.extend(self._text.of_module(module.name))
                return None
            if not inspect.isclass(named) and "." not in name:
                try:
                    needs.append(need := self.of_function(named))
                except Refused as refused:
                    raise CannotCross(f"{name} {refused}") from None
                return f"{need.module.name}:{need.dotted[0]}"
            if around:
                self._note_cells(named, module, set())
                places = (at for each, at in module.definitions() if each.name == name.partition(".")[0])
                scope = next((at for at in places if [each.name for each in at] == around), ())
            needs.append(Need(module, tuple(name.split(".")), scope, told=f"is given a {name}"))
            return f"{module.name}:{name}"

        return Arguments(locate)

    def pieces_of(self, need: Need) -> list[Piece]:
        if need not in self._chosen:
            self._chosen[need] = self._choose(need)
        return self._chosen[need]

    def _choose(self, need: Need) -> list[Piece]:
        written = self._text.pieces_of(need)
        module, scope, name = need.module, need.scope, "".join(need.dotted[:1])
        bindings = module.bindings(scope, name)
        if name == "__file__":
            return []
        if (module, scope, name) in self._text.functions or any(each.alias for each in bindings):
            return written
        if any(piece.is_value for piece in written):
            return self._value(need)
        if not bindings:
            return written
        value = self._text.live(need)
        changes = self._changes(need, value)
        if all(isinstance(each.statement, Assignment) for each in bindings):
            reached = gather([need], self._text.pieces_of)
            # A function's body runs when all of its file has, and here it would run at its place.
            is_early = scope and any(each.line > written[-1].line for each in _of(module, reached))
            if _has_values(reached) or is_early or (literal(value) and (changes or _has_changed(bindings, value))):
                with suppress(Refused):
                    return self._value(need)
        return [*written, Piece(module, wishes=changes)]

    def _value(self, need: Need) -> list[Piece]:
        name, value = need.dotted[0], self._text.live(need)
        if value is UNKNOWN:
            raise Refused("has no value that could be sent. Pass it as an argument.")
        text, needs = self._as_source(value, "its value")
        # A statement that binds it may be sent for the sake of another name, and must not have the last word.
        lines = [each.statement.lineno for each in need.module.bindings(need.scope, name)] or [1]
        return [Piece(need.module, at, f"{name} = {text}", needs, is_value=True) for at in {min(lines), max(lines)}]

    def _as_source(self, value: Any, what: str) -> tuple[str, list[Need]]:
        needs: list[Need] = []
        try:
            return self.arguments(needs).as_source(value, what), needs
        except CannotCross as error:
            raise Refused(f"cannot be made anew there, and {error}") from None

    def _changes(self, need: Need, value: Any) -> list[Need]:
        """The statements that may change what a name holds, such as ``TABLE[key] = 1``."""
        module, scope, name = need.module, need.scope, need.dotted[0]
        if isinstance(value, PurePath):
            return []

        def changes(statement: ast.stmt, seen: set[str]) -> bool:
            effects = statements.effects_of(statement)
            called = effects.called - seen
            seen |= called
            bodies = [each.statement for one in called for each in module.bindings(module.scope_of(one, scope), one)]
            bodies = [
                each
                for each in bodies
                if isinstance(each, Function) and (not module.bindings((each,), name) or _declares_global(each, name))
            ]
            inner = (one for each in bodies for one in ast.walk(each) if isinstance(one, ast.stmt) and one is not each)
            return name in effects.changed or any(changes(each, seen) for each in inner)

        found = []
        for statement, block in statements.statements_in(scope[-1] if scope else module.tree):
            if block and statements.is_skipped_on_import(block):
                continue
            effects = statements.effects_of(statement)
            is_given = name in effects.given and type(value) in (list, dict, set) and literal(value)
            if name in effects.changed or (
                (is_given or changes(statement, set()))
                and not self._text.needs_airflow(self._text.uses(module, scope, statement))
            ):
                found.append(Need(module, (), scope, block or statement))
        return found


def _definition_of(function: Any, module: Module) -> tuple[Function, Scope]:
    for definition, scope in module.definitions():
        if isinstance(definition, Function) and is_source_of(definition, function):
            return definition, scope
    raise Refused("is a lambda, or its source cannot be read.")


def _is_code(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, property)


def _declares_global(node: ast.AST, name: str) -> bool:
    return any(isinstance(each, ast.Global) and name in each.names for each in ast.walk(node))


def _of(module: Module, gathered: Gathered) -> Iterator[Piece]:
    return (each for pieces in gathered.values() for each in pieces if each.module is module)


def _has_values(gathered: Gathered) -> bool:
    return any(each.is_value for pieces in gathered.values() for each in pieces)


def _has_changed(bindings: Sequence[Binding], value: Any) -> bool:
    """Whether a name that was given a literal holds something else by now."""
    statement = bindings[-1].statement
    if bindings[-1].block or not isinstance(statement, ast.Assign | ast.AnnAssign) or not statement.value:
        return False
    with suppress(ValueError, TypeError):
        is_whole = all(isinstance(each, ast.Name) for each in getattr(statement, "targets", ()))
        return is_whole and bool(ast.literal_eval(statement.value) != value)
    return False
