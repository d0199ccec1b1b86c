"""What a statement binds, reads and changes, as far as its text tells."""

from __future__ import annotations

import ast
import dis
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import FunctionType

from airflow_provider_batch._staging.python.airflow_names import codes_in

Dotted = tuple[str, ...]
Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom
Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign

IS_SCRIPT = "__name__ == '__main__'"
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_LOGGING = ("debug", "info", "warning", "error", "exception", "critical", "log")
MUTATORS = (
    *("append", "extend", "insert", "remove", "sort", "reverse", "add", "discard"),
    *("pop", "popitem", "clear", "update", "setdefault"),
)


@dataclass(frozen=True)
class Binding:
    """``block`` is the outermost ``if``, ``try`` or loop around the statement. A ``with`` does not count."""

    name: str
    statement: ast.stmt
    block: ast.stmt | None = None
    alias: ast.alias | None = None


def nested(node: ast.AST) -> Iterator[ast.stmt]:
    """The statements directly inside."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from nested(child)


def statements_in(scope: ast.AST, block: ast.stmt | None = None) -> Iterator[tuple[ast.stmt, ast.stmt | None]]:
    """Each statement that runs in this scope, with its block."""
    for statement in nested(scope):
        yield statement, block
        if not isinstance(statement, Definition):
            yield from statements_in(statement, block or (None if isinstance(statement, ast.With) else statement))


def first_line(statement: ast.stmt) -> int:
    return min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))


def is_source_of(statement: ast.stmt, function: FunctionType) -> bool:
    code = function.__code__
    return (getattr(statement, "name", None), first_line(statement)) == (code.co_name, code.co_firstlineno)


def is_skipped_on_import(block: ast.AST) -> bool:
    test = ast.unparse(block.test) if isinstance(block, ast.If) else ""
    return test in ("TYPE_CHECKING", "typing.TYPE_CHECKING", IS_SCRIPT)


def imports_in(node: ast.AST, *, eager: bool) -> Iterator[Import]:
    """If ``eager``, only those that run when the node does."""
    for each in node.orelse if isinstance(node, ast.If) and is_skipped_on_import(node) else nested(node):
        if isinstance(each, Import):
            yield each
        elif not (eager and isinstance(each, Function)):
            yield from imports_in(each, eager=eager)


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Without the statements inside it, and without what has a scope of its own."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.Lambda | ast.comprehension):
            yield from own_nodes(child)


def bindings_in(scope: ast.AST) -> Iterator[Binding]:
    if isinstance(scope, Function):
        yield from (Binding(each.arg, scope, scope) for each in own_nodes(scope.args) if isinstance(each, ast.arg))
    for statement, block in statements_in(scope):
        if isinstance(statement, Definition):
            yield Binding(statement.name, statement, block)
        elif isinstance(statement, Import):
            yield from (Binding(bound_by(alias), statement, block, alias) for alias in statement.names)
        elif not (isinstance(statement, ast.AnnAssign) and statement.value is None):
            for node in own_nodes(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    yield Binding(
                        node.id, statement, block if isinstance(statement, Assignment) else block or statement
                    )


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def only_declares(block: ast.stmt) -> bool:
    """Such as a ``try`` around an import, whose outcome is for the cluster to say."""
    plain = Definition | Import | Assignment | ast.Pass | ast.Raise | ast.If | ast.Try
    return isinstance(block, ast.If | ast.Try) and all(isinstance(each, plain) for each, _ in statements_in(block))


def names_read(text: str) -> set[str]:
    """From outside the statement. The compiler knows the rules of scope."""
    whole = compile(text, "<statement>", "exec", dont_inherit=True)
    read = set()
    for code in codes_in(whole):
        stored = {"__annotations__", "__name__"}
        for each in dis.get_instructions(code):
            if each.opname == "STORE_NAME":
                stored.add(each.argval)
            elif each.opname in _LOADS and (each.opname == "LOAD_GLOBAL" or each.argval not in stored):
                read.add(each.argval)
    return read


def uses_in(node: ast.AST) -> dict[Dotted, int]:
    """Each name with the attributes that follow it, such as ``os.path.join``, and the line of its first use."""
    uses: dict[Dotted, int] = {}
    waiting = [node]
    while waiting:
        part, attributes = waiting.pop(), []
        while isinstance(part, ast.Attribute):
            attributes.append(part.attr)
            part = part.value
        if isinstance(part, ast.Name):
            uses.setdefault((part.id, *reversed(attributes)), part.lineno)
        waiting += reversed(list(ast.iter_child_nodes(part)))
    return uses


def evaluated_annotations(statement: ast.stmt) -> Iterator[ast.expr]:
    """Those of a function's variables are not."""
    nodes = list(ast.walk(statement))
    local = {each for node in nodes if isinstance(node, Function) for each, _ in statements_in(node)}
    holders = [each for each in nodes if not (isinstance(each, ast.AnnAssign) and each in local)]
    return (each for each in _annotations_of(holders) if not isinstance(each, ast.Constant))


def annotations_that_count(statement: ast.stmt) -> Iterator[ast.expr]:
    """Those that something may read: of a class's fields, and of a decorated function."""
    for node in ast.walk(statement):
        if isinstance(node, ast.ClassDef):
            yield from _annotations_of([each for each in node.body if isinstance(each, ast.AnnAssign)])
        elif isinstance(node, Function) and node.decorator_list:
            yield from _annotations_of([node, *ast.walk(node.args)])


def _annotations_of(holders: Sequence[ast.AST]) -> Iterator[ast.expr]:
    return filter(None, (getattr(each, name, None) for each in holders for name in ("annotation", "returns")))


@dataclass
class Effects:
    """What a statement does to names."""

    stored: set[str]  # an item or an attribute is set or deleted
    written: set[str]  # those, and others with a call such as ``append``
    changed: set[str]  # those, and others whose methods are called for their effect
    given: set[str]  # to a call that is made for its effect
    passed: set[str]  # to any call
    called: set[str]  # as ``name`` or ``name.method``


@lru_cache(maxsize=10_000)
def effects_of(statement: ast.stmt) -> Effects:
    """Of the statement itself, not of those inside it."""
    nodes = list(own_nodes(statement))
    decorators = statement.decorator_list if isinstance(statement, Definition) else []
    calls = [each for each in nodes if isinstance(each, ast.Call)]
    for_effect = [each.value for each in nodes if isinstance(each, ast.Expr) and isinstance(each.value, ast.Call)]
    for_effect = [each for each in for_effect if getattr(each.func, "attr", None) not in _LOGGING]
    parts = [each for each in nodes if isinstance(each, ast.Attribute | ast.Subscript)]
    stored = [
        *(each for each in parts if not isinstance(each.ctx, ast.Load)),
        *(one for each in calls if getattr(each.func, "id", None) in ("setattr", "delattr") for one in each.args[:1]),
    ]
    written = [*stored, *(each for each in calls if getattr(each.func, "attr", None) in MUTATORS)]
    methods = [each for each in (*for_effect, *decorators) if isinstance(getattr(each, "func", each), ast.Attribute)]
    called = [*decorators, *(each.func for each in calls)]
    hooks = []
    if isinstance(statement, ast.ClassDef):
        called += [each.value for each in statement.keywords]
        hooks = [f"{root_of(each)}.__init_subclass__" for each in statement.bases]
    return Effects(
        set(map(root_of, stored)),
        set(map(root_of, written)),
        {*map(root_of, written + methods), *(statement.names if isinstance(statement, ast.Global) else ())},
        {root_of(given) for each in for_effect if root_of(each) != "print" for given in each.args},
        {root_of(given) for each in calls for given in (*each.args, *(one.value for one in each.keywords))},
        {*hooks, *(ast.unparse(each) for each in called if isinstance(getattr(each, "value", each), ast.Name))},
    )


def root_of(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
