"""Needs, the pieces of source that meet them, and the needs that those have in turn."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from airflow_provider_batch._staging.python.modules import Module, Scope
from airflow_provider_batch._staging.python.statements import (
    Dotted,
)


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
    column: int = 0


Gathered = dict[Need, list[Piece]]


def gather(needs: Iterable[Need], pieces_of: Callable[[Need], list[Piece]]) -> Gathered:
    """All that these need, and what they wish for and can have."""
    gathered = _required(needs, pieces_of, {})
    waiting = list(gathered.values())
    while waiting:
        for wish in (each for piece in waiting.pop() for each in piece.wishes):
            with suppress(Refused):
                gathered |= (more := _required([wish], pieces_of, gathered))
                waiting += more.values()
    return gathered


def _required(needs: Iterable[Need], pieces_of: Callable[[Need], list[Piece]], known: Gathered) -> Gathered:
    """Breadth first, so that a refusal tells the shortest way to its cause."""
    found: Gathered = {}
    waiting = deque((need, "") for need in needs)
    while waiting:
        need, way = waiting.popleft()
        if need not in found and need not in known:
            way += f"{need.told}, which " if need.told and not way.endswith(f"{need.told}, which ") else ""
            try:
                found[need] = pieces_of(need)
            except Refused as refused:
                raise Refused(f"{way}{refused}") from None
            waiting += [(each, way) for piece in found[need] for each in piece.needs]
    return found
