"""What a function and its arguments need. A name that no statement could make anew is sent as its value."""

from __future__ import annotations

import ast
import builtins
import copy
import inspect
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from airflow_provider_batch._runtime.batch_runtime.values import CannotCross
from airflow_provider_batch._staging.python import statements
from airflow_provider_batch._staging.python.airflow_names import cells_of, codes_in, is_airflow
from airflow_provider_batch._staging.python.arguments import Arguments, literal
from airflow_provider_batch._staging.python.changes import Changes, declares_global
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
        self._changes = Changes(modules, text)
        self.warnings: list[str] = []
        # The task's function without its decorators, if it has some, and needs nothing else of its file.
        self.bare: Piece | None = None

    def of_function(self, function: Any, *, is_task: bool = False) -> Need:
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
        kept, left_out = self._decorators(function, definition, need)
        if left_out and not is_task:
            raise Refused(f"has {left_out}.")
        if left_out:
            self.warnings.append(f"{definition.name} runs without {left_out}.")
        bare = copy.copy(definition)
        bare.decorator_list = kept
        # A default such as ``name=name`` in a loop has the value of its own turn.
        written = [*definition.args.defaults, *filter(None, definition.args.kw_defaults)]
        defaults = zip(written, [*(inner.__defaults__ or ()), *(inner.__kwdefaults__ or {}).values()], strict=False)
        sent = {
            node: self._as_source(value, "a default")
            for node, value in defaults
            if self._is_only_here(self._text.uses(module, scope, node), node.lineno)
        }
        piece = self._text.statement(module, scope, bare, {node: text for node, (text, _) in sent.items()})
        for each in piece.needs:
            if each.module is module and each.dotted and not self._is_defined(each):
                raise Refused(f"{each.told}, which is not defined.")
        held = [each for _, needs in sent.values() for each in needs]
        self._text.functions[module, scope, definition.name] = replace(piece, needs=[*piece.needs, *held])
        if is_task and kept and not sent:
            bare.decorator_list = []
            alone = self._text.statement(module, scope, bare)
            names = {each.dotted[0] for each in alone.needs if each.module is module and each.dotted}
            if not any(module.bindings(module.scope_of(each, scope), each) for each in names - {definition.name}):
                self.bare = alone
        return need

    def _decorators(self, function: Any, definition: Function, need: Need) -> tuple[list[ast.expr], str]:
        """Those below ours that can be sent, and words for a wrapper that cannot."""
        module, scope, wrappers = need.module, need.scope, list[Any]()
        inspect.unwrap(function, stop=lambda each: wrappers.append(each))
        if not wrappers:
            return [], ""
        codes = (code for each in wrappers if inspect.isfunction(each) for code in codes_in(each.__code__))
        if any(is_airflow(name) for code in codes for name in code.co_names):
            return [], "a wrapper that imports Airflow, which a job lacks"
        kept, live = list[ast.expr](), self._text.live(need)
        refusals = [
            (each, self._refusal_of(self._text.uses(module, scope, each))) for each in definition.decorator_list
        ]
        while refusals and not refusals[-1][1]:
            kept.insert(0, refusals.pop()[0])
        if not definition.decorator_list or any(live is each.__wrapped__ for each in wrappers):
            return kept, "a wrapper that is put on by a call, which cannot be repeated there. Write it as a decorator"
        # The last of those that stay may be ours.
        if len(kept) < len(wrappers) and sum(bool(why) for _, why in refusals) > (live is not function):
            return kept, f"the decorator @{ast.unparse(refusals[-1][0])}, which {refusals[-1][1].rstrip('.')}"
        return kept, ""

    def _refusal_of(self, needs: list[Need]) -> str:
        chosen = dict(self._chosen)  # the function that is being read has no text yet
        try:
            gather(needs, self.pieces_of)
        except Refused as refused:
            return str(refused)
        finally:
            self._chosen = chosen
        return ""

    def _is_defined(self, need: Need) -> bool:
        module, name = need.module, need.dotted[0]
        is_known = name in module.namespace or hasattr(builtins, name) or module.bindings(need.scope, name)
        return bool(is_known) or declares_global(module.tree, name)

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
        if (module, scope, name) in self._text.functions:
            return written
        if any(each.alias for each in bindings):
            return [*written, Piece(module, needs=self._changes.of_import(need))]
        if any(piece.is_value for piece in written):
            return self._value(need)
        if not bindings:
            return written
        value = self._text.live(need)
        changes = self._changes.of(need)
        if all(isinstance(each.statement, Assignment) for each in bindings):
            reached = gather([need], self._text.pieces_of)
            # A function's body runs when all of its file has, and here it would run at its place.
            is_early = scope and any(each.line > written[-1].line for each in _of(module, reached))
            used = [each for piece in written for each in piece.needs if each.dotted[:1] != (name,)]
            if (
                is_early
                or _has_values(reached)
                or self._is_only_here(used, bindings[0].statement.lineno)
                or (literal(value) and (changes or _has_changed(bindings, value)))
                or (not isinstance(value, logging.Logger) and self._cannot_be_repeated(changes))
            ):
                with suppress(Refused):
                    return self._value(need)
        sure = [each for each in changes if each.statement and name in _written_by(each.statement)]
        return [*written, Piece(module, needs=sure, wishes=changes)]

    def _is_only_here(self, needs: list[Need], line: int) -> bool:
        """Whether an expression at this line, which has these needs, would give something else there."""
        reached = gather(needs, self._text.pieces_of)
        named = (each for each in reached if each.dotted and each.module is needs[0].module)
        return _has_values(reached) or any(self._changes.has_moved_on(each, line) for each in named)

    def _cannot_be_repeated(self, changes: list[Need]) -> bool:
        """Plain data may go as a value, which no longer shares anything with what it was part of."""
        try:
            reached = gather(changes, self._text.pieces_of)
        except Refused:
            return True
        direct = [each for change in changes for piece in reached[change] for each in piece.needs if each.dotted]
        held = ((each, self._text.live(each)) for each in direct)
        return _has_values(reached) or any(
            type(value) in (list, dict, set) and literal(value) and self._changes.of(each) for each, value in held
        )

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


def _definition_of(function: Any, module: Module) -> tuple[Function, Scope]:
    for definition, scope in module.definitions():
        if isinstance(definition, Function) and is_source_of(definition, function):
            return definition, scope
    raise Refused("is a lambda, or its source cannot be read.")


def _is_code(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, property)


def _written_by(block: ast.stmt) -> set[str]:
    inner = () if isinstance(block, statements.Definition) else statements.statements_in(block)
    return {name for each in (block, *(one for one, _ in inner)) for name in statements.effects_of(each).written}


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
