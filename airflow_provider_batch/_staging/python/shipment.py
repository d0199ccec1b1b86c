"""The code and the values that go to the cluster for one function, array or tree."""

from __future__ import annotations

import ast
import inspect
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._model.units import MIB, format_size
from airflow_provider_batch._runtime.batch_runtime.job import function_name
from airflow_provider_batch._runtime.batch_runtime.sources import IN_PART
from airflow_provider_batch._runtime.batch_runtime.values import CannotCross
from airflow_provider_batch._staging.python.modules import Module, Modules
from airflow_provider_batch._staging.python.needs import Needs
from airflow_provider_batch._staging.python.pieces import Gathered, Need, Piece, Refused, gather
from airflow_provider_batch._staging.python.written import Written

MAX_CODE_BYTES = 8 * MIB

# A function that needs nothing but itself runs even where a library that its decorators import is missing.
_OR_BARE_MODULE = "batch_decorated"
_OR_BARE = """\
try:
    from {module} import {name}
except ModuleNotFoundError as error:
    __import__("logging").root.warning("{name} runs without its decorators: %s", error)
    with open(__file__) as file:  # the line is in a comment, so that moving the function makes it no other work
        exec(compile("\\n" * int(file.read().split()[-1]) + {source!a}, {label!a}, "exec"))
# Lines above it: {place}
"""


class Shipment:
    """
    Give it every value with ``encode``, and then take ``modules``.

    :param folders: where the user's modules are, besides beside the function
    :param left_out: files and directories with modules that get there in another way
    :param is_root: its module goes whole if it can, since any node may name any function in it
    """

    def __init__(
        self,
        function: Callable[..., Any],
        folders: Iterable[str] = (),
        left_out: Iterable[str] = (),
        *,
        is_root: bool = False,
    ) -> None:
        inner = inspect.unwrap(function)
        self._name = getattr(inner, "__name__", repr(inner))
        is_plain = inspect.isfunction(inner) and inner.__code__.co_name != "<lambda>"
        if not is_plain or inspect.iscoroutinefunction(inner) or inspect.isgeneratorfunction(inner):
            raise InvalidInput(f"{self._name} must be a plain function: not a lambda, a coroutine or a generator.")
        modules = Modules(folders, left_out)
        self._text = Written(modules)
        self._needs = Needs(modules, self._text)
        module = modules.of_function(inner)
        self._wanted = self._text.of_module(module.name)
        self._arguments = self._needs.arguments(self._wanted)
        self.warnings = self._needs.warnings
        self._entry: dict[str, str] = {}
        if is_root and "<" not in inner.__qualname__ and not self._text.is_in_part(module):
            self.function = function_name(function)
            return
        try:
            self._wanted.append(need := self._needs.of_function(function, is_task=True))
        except Refused as refused:
            raise self._refusal(refused) from None
        self.function = f"{module.name}:{need.dotted[0]}"
        if (bare := self._needs.bare) and not is_root:
            name = need.dotted[0]
            self.function = f"{_OR_BARE_MODULE}:{name}"
            self._entry[f"{_OR_BARE_MODULE}.py"] = _OR_BARE.format(
                module=module.name, name=name, place=bare.line - 1, source=bare.text, label=module.label
            )

    def encode(self, value: Any, name: str) -> Any:
        try:
            return self._arguments.whole(value, name)
        except CannotCross as error:
            raise InvalidInput(str(error)) from None

    def modules(self) -> dict[str, str]:
        """As text, by path."""
        try:
            gathered = gather(self._wanted, self._needs.pieces_of)
            texts = {
                module.path: self._in_part(module, gathered)
                if self._text.is_in_part(module)
                else to_text(module.file.read_bytes())
                for module in {need.module for need in gathered}
            }
        except Refused as refused:
            raise self._refusal(refused) from None
        if sum(map(len, texts.values())) > MAX_CODE_BYTES:
            raise InvalidInput(f"The code of {self._name} is larger than the limit of {format_size(MAX_CODE_BYTES)}.")
        return dict(sorted((texts | self._entry).items()))

    def _refusal(self, refused: Refused) -> InvalidInput:
        return InvalidInput(f"{self._name} cannot be sent to the cluster: it {refused}")

    def _in_part(self, module: Module, gathered: Gathered) -> str:
        named: dict[str, list[Need]] = {}
        for need in gathered:
            if need.module is module and need.dotted:
                first = named.setdefault(need.dotted[0], [need])[0]
                if first.scope != need.scope:
                    raise Refused(f"needs two things called {need.dotted[0]} in {module.label}. Rename one.")
                named[need.dotted[0]].append(need)
        places = _places(_texts_of(module, gathered), len(module.lines))
        indexes = {piece: index for index, piece in enumerate(places)}

        def within(need: Need) -> list[Piece]:
            return gathered.get(need, []) if need.module is module else []

        def statements_for(needs: list[Need]) -> list[int]:
            pieces = {(each.line, each.text) for each in _texts_of(module, gather(needs, within))}
            return sorted(indexes[each] for each in pieces & indexes.keys())

        by_name = {name: found for name, needs in sorted(named.items()) if (found := statements_for(needs))}
        return f"{_laid_out(places)}\n{IN_PART}{json.dumps(by_name)}\n"


def _texts_of(module: Module, gathered: Gathered) -> list[Piece]:
    return [each for pieces in gathered.values() for each in pieces if each.module is module and each.text]


def _places(pieces: Sequence[Piece], length: int) -> dict[tuple[int, str], int]:
    """In order, the line of each piece: its own, for tracebacks, unless it is a value that cannot stand there."""
    written = [each for each in pieces if not each.is_value]
    spans = [(each.line, each.line + each.text.count("\n"), _is_block(each.text)) for each in written]
    places = {}
    for each in sorted(pieces, key=lambda piece: (piece.is_value, piece.line, piece.column, piece.text)):
        if not each.is_value:
            if not any(is_block and first < each.line <= last for first, last, is_block in spans):
                places[each.line, each.text] = each.line
            continue
        around = [(last, is_block) for first, last, is_block in spans if first <= each.line <= last]
        classes = [one for need in each.needs for one in need.module.bindings(need.scope, "".join(need.dotted[:1]))]
        is_late = any(is_block for _, is_block in around) or any(one.statement.lineno > each.line for one in classes)
        places[each.line, each.text] = length + 1 if is_late else max(around, default=(each.line,))[0]
    return dict(sorted(places.items(), key=lambda place: place[1]))


def _is_block(text: str) -> bool:
    return hasattr(ast.parse(text).body[0], "body")


def _laid_out(places: dict[tuple[int, str], int]) -> str:
    lines = [""]
    for (_, text), line in places.items():
        lines += [""] * (line - len(lines))
        lines[-1:] = f"{lines[-1]}; {text}".removeprefix("; ").split("\n")
    return "\n".join(lines)
