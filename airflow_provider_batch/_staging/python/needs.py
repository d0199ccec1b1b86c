"""What a name needs: the statements that make it, or else its value, and the names that those read."""

from __future__ import annotations

import ast
import builtins
import copy
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

from airflow_provider_batch._runtime.batch_runtime.values import CannotCross
from airflow_provider_batch._staging.python import statements
from airflow_provider_batch._staging.python.airflow_names import IS_AIRFLOWS, cells_of, is_airflow
from airflow_provider_batch._staging.python.arguments import Arguments, literal
from airflow_provider_batch._staging.python.modules import Module, Modules, Scope
from airflow_provider_batch._staging.python.statements import Assignment, Binding, Definition, Dotted, Function, Import

_UNKNOWN = object()
_OF_EVERY_MODULE = ("__name__", "__doc__", "__package__", "__spec__", "__path__")


class Refused(Exception):
    """Its text goes on from "it" or "which"."""


@dataclass(frozen=True)
class Need:
    """A name, with the attributes that are read of it; or one statement; or, with neither, that the module is there."""

    module: Module
    dotted: Dotted = ()
    scope: Scope = ()
    statement: ast.stmt | None = None
    # How a refusal names it.
    told: str = field(default="", compare=False)


@dataclass(frozen=True)
class Piece:
    """
    Text for the module on the cluster, at its line here. Line 0 is the whole module.

    :param wishes: needs that are dropped if they are refused
    :param is_value: it is, or must become, an assignment of the value that the name has here
    """

    module: Module
    line: int = 0
    text: str = ""
    needs: Sequence[Need] = ()
    wishes: Sequence[Need] = ()
    is_value: bool = False


Gathered = dict[Need, list[Piece]]


def gather(needs: Iterable[Need], pieces_of: Callable[[Need], list[Piece]], into: Gathered | None = None) -> Gathered:
    into = {} if into is None else into
    for need in needs:
        if need in into:
            continue
        try:
            into[need] = pieces_of(need)
            gather((each for piece in into[need] for each in piece.needs), pieces_of, into)
        except Refused as refused:
            raise Refused(f"{need.told}, which {refused}" if need.told else refused) from None
        for wish in (each for piece in into[need] for each in piece.wishes if each not in into):
            with suppress(Refused):
                into |= gather([wish], pieces_of, dict(into))
    return into


class Needs:
    """
    A module is sent whole, unless it is a function's own file or imports Airflow. Of those, only the statements that
    are needed are sent. A name that no statement can make anew, such as a loop's variable, is sent as its value.
    """

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._in_part: dict[Module, bool] = {}
        self._functions: dict[tuple[Module, Scope, str], Piece] = {}
        self._cells: dict[tuple[Scope, str], Any] = {}
        self._written: Gathered = {}
        self._chosen: Gathered = {}

    def is_in_part(self, module: Module) -> bool:
        if module not in self._in_part:
            self._in_part[module] = module.is_dag_file or self._imports_airflow(module, set())
        return self._in_part[module]

    def _imports_airflow(self, module: Module, seen: set[Module]) -> bool:
        seen.add(module)
        for statement, block in statements.statements_in(module.tree):
            if isinstance(statement, Import) and not _is_optional(block):
                for dotted in (module.imported(statement, alias) for alias in statement.names):
                    others = (each for each, _ in self._on_the_way(dotted) if each not in seen)
                    if is_airflow(dotted[0]) or any(self._imports_airflow(each, seen) for each in others):
                        return True
        return False

    def of_function(self, function: Any) -> Need:
        """Exactly this function, whatever its name means in its file by now, and without Airflow's decorators."""
        inner = inspect.unwrap(function)
        module = self._modules.of_function(inner)
        self._in_part[module] = True
        definition, scope = _definition_of(inner, module)
        need = Need(module, (definition.name,), scope)
        self._note_cells(inner, module, set())
        if (module, scope, definition.name) in self._functions:
            return need
        self._functions[module, scope, definition.name] = Piece(module)  # a default may name it
        if function is not inner and not definition.decorator_list:
            raise Refused("is wrapped by a call, which cannot be repeated there. Write that as a decorator.")
        kept: list[ast.expr] = []
        for decorator in reversed(definition.decorator_list if function is not inner else []):
            if self._needs_airflow(self._uses(module, scope, decorator)):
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
            if _has_values(gather(self._uses(module, scope, node), self._as_written))
        }
        piece = self._statement(module, scope, bare, {node: text for node, (text, _) in sent.items()})
        held = [each for _, needs in sent.values() for each in needs]
        self._functions[module, scope, definition.name] = replace(piece, needs=[*piece.needs, *held])
        return need

    def _note_cells(self, value: Any, module: Module, seen: set[int]) -> None:
        """The variables of enclosing functions live on only in the functions that use them."""
        if id(value) in seen:
            return
        seen.add(id(value))
        inside = [getattr(value, name, None) for name in ("__wrapped__", "__func__", "fget")] * _is_code(value)
        if inspect.isclass(value) and "<locals>" in value.__qualname__:
            inside = list(vars(value).values())
        elif inspect.isfunction(value) and value.__globals__ is module.namespace and value.__closure__:
            with suppress(Refused):
                _, scope = _definition_of(value, module)
                for name, held in cells_of(value).items():
                    self._cells.setdefault((module.scope_of(name, scope), name), held)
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
            if not self.is_in_part(module):
                needs.extend(self.of_module(module.name))
                return None
            if inspect.isfunction(named) and ("." not in name or not hasattr(named, "__wrapped__")):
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
        written = self._as_written(need)
        module, scope, name = need.module, need.scope, "".join(need.dotted[:1])
        bindings = module.bindings(scope, name)
        if name == "__file__":
            return []
        if (module, scope, name) in self._functions or any(each.alias for each in bindings):
            return written
        if any(piece.is_value for piece in written):
            return self._value(need)
        if not bindings:
            return written
        value = self._live(need)
        changes = self._changes(need, value)
        if all(isinstance(each.statement, Assignment) for each in bindings):
            reached = gather([need], self._as_written)
            # A function's body runs when all of its file has, and here it would run at its place.
            is_early = scope and any(each.line > written[-1].line for each in _of(module, reached))
            if _has_values(reached) or is_early or (literal(value) and (changes or _has_changed(bindings, value))):
                with suppress(Refused):
                    return self._value(need)
        return [*written, Piece(module, wishes=changes)]

    def _live(self, need: Need) -> Any:
        name = need.dotted[0]
        return (
            self._cells.get((need.scope, name), _UNKNOWN) if need.scope else need.module.namespace.get(name, _UNKNOWN)
        )

    def _value(self, need: Need) -> list[Piece]:
        name, value = need.dotted[0], self._live(need)
        if value is _UNKNOWN:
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
            effects = statements.effects_of(statement)
            is_given = name in effects.given and type(value) in (list, dict, set) and literal(value)
            if name in effects.changed or (
                (is_given or changes(statement, set()))
                and not self._needs_airflow(self._uses(module, scope, statement))
            ):
                found.append(Need(module, (), scope, block or statement))
        return found

    def _needs_airflow(self, needs: Iterable[Need]) -> bool:
        for need in needs:
            try:
                gather([need], self._as_written)
            except Refused as refused:
                if str(refused).endswith(IS_AIRFLOWS):
                    return True
        return False

    def _as_written(self, need: Need) -> list[Piece]:
        if need.dotted and (function := self._functions.get((need.module, need.scope, need.dotted[0]))):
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
        elif not (
            bindings or hasattr(builtins, name) or name in _OF_EVERY_MODULE or _declares_global(module.tree, name)
        ):
            raise Refused("is not defined.")
        for each in bindings:
            if each.block and statements.only_declares(each.block):
                with suppress(Refused):
                    block = self._statement(module, scope, each.block)
                    imports = self._imports(module, each.block, {need.dotted: each.statement.lineno}, eager=True)
                    if not self._needs_airflow([*block.needs, *imports]):
                        yield replace(block, needs=[*block.needs, *imports])
                        continue
            if each.alias:
                yield self._import_statement(module, each, need.dotted)
            elif each.block is None or (isinstance(each.statement, Definition) and each.statement not in scope):
                if len(bindings) == 1 or each.block is None or _is_within(self._live(need), each.statement):
                    yield self._statement(module, scope, each.statement)
            else:
                yield Piece(module, is_value=True)

    def _by_star(self, module: Module, name: str) -> list[Binding]:
        def has(each: Binding) -> bool:
            assert isinstance(each.statement, ast.ImportFrom) and each.alias
            source = ".".join(module.imported(each.statement, each.alias)[:-1])
            local = self._modules.find(source)
            return hasattr(sys.modules.get(source), name) or bool(local and local.bindings((), name))

        return [each for each in module.bindings((), "*") if has(each)][-1:]

    def _statement(
        self, module: Module, scope: Scope, statement: ast.stmt, replaced: Mapping[ast.expr, str] | None = None
    ) -> Piece:
        first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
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
        needs = [each for each in self._uses(module, scope, statement) if each.dotted[0] in read]
        annotations = statements.annotations_that_count(statement)
        wishes = [each for annotation in annotations for each in self._uses(module, scope, annotation)]
        needs += self._imports(module, statement, statements.uses_in(statement), eager=False)
        return Piece(module, first, text, needs, wishes)

    def _uses(self, module: Module, scope: Scope, node: ast.AST) -> list[Need]:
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
        self, module: Module, node: ast.AST, uses: Mapping[Dotted, int], *, eager: bool, is_whole: bool = False
    ) -> list[Need]:
        """Those that run with the node; or else all. One of Airflow in a function is left to fail there, or not."""
        found = [each for each, _ in statements.statements_in(node)] if eager else ast.walk(node)
        needs: list[Need] = []
        for statement in (each for each in found if isinstance(each, Import)):
            for alias in statement.names:
                if not is_airflow(module.imported(statement, alias)[0]) or (eager and not is_whole):
                    name = statements.bound_by(alias)
                    for dotted in [each for each in uses if each[0] == name] or [(name,) if alias.name != "*" else ()]:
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
        return Piece(module, statement.lineno, ast.unparse(statement), self._import(target, used))

    def _import(self, target: Dotted, used: Dotted) -> list[Need]:
        """``target`` is imported, and ``used`` is read of it."""
        needs = [Need(each) for each, _ in self._on_the_way(target)]
        for module, rest in self._on_the_way(used):
            is_further = bool(rest and self._modules.find(f"{module.name}.{rest[0]}"))
            needs.append(Need(module))
            if not self.is_in_part(module):
                continue
            names = (
                [rest] if rest else [(each.name,) for each in statements.bindings_in(module.tree) if each.name != "*"]
            )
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


def _definition_of(function: Any, module: Module) -> tuple[Function, Scope]:
    code = function.__code__
    for definition, scope in module.definitions():
        first = min(each.lineno for each in (definition, *definition.decorator_list))
        if isinstance(definition, Function) and (definition.name, first) == (code.co_name, code.co_firstlineno):
            return definition, scope
    raise Refused("is a lambda, or its source cannot be read.")


def _is_optional(block: ast.stmt | None) -> bool:
    """Whether the cluster does without the imports in it."""
    if isinstance(block, ast.Try):
        return not any(isinstance(node, Import | ast.Raise) for each in block.handlers for node in ast.walk(each))
    return isinstance(block, ast.If) and any(word in ast.unparse(block.test) for word in ("TYPE_CHECKING", "__main__"))


def _is_code(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, property)


def _is_within(value: Any, statement: ast.stmt) -> bool:
    """Of several definitions, whether this is the one that has run. A class does not tell."""
    if not inspect.isfunction(value := inspect.unwrap(value)):
        return True
    first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
    return first == value.__code__.co_firstlineno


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
