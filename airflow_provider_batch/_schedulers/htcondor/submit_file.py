"""
Reads just enough of a submit file to know what it has defined at each ``queue`` statement.

HTCondor remains the judge of what the file means. What only it can know, such as a value that differs from job to
job, stays an unexpanded macro here.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.units import MIB

_ASSIGNMENT = re.compile(r"([+\w.]+)\s*=\s*(.*)", re.DOTALL)
_LONG_ASSIGNMENT = re.compile(r"([+\w.]+)\s*@=\s*(\w*)")
_QUEUE = re.compile(r"queue(?:\s+(?![\s=])(.*))?", re.IGNORECASE | re.DOTALL)
_ITEMS = re.compile(r"(.*?)\b(?:in|from|matching)\b", re.IGNORECASE)
_INCLUDE = re.compile(r"include(?:\s+ifexist)?\s*:\s*(.*[^|])", re.IGNORECASE)
_BRANCH = re.compile(r"(if|elif|else|endif)\b\s*(.*)", re.IGNORECASE)
_MACRO = re.compile(r"(?<!\$)\$\(([\w.]+)(?::([^()]*))?\)")
_PER_JOB = {"cluster", "clusterid", "process", "procid", "step", "row", "item", "itemindex", "node", "dollar"}
_DEEPEST = 20
_LONGEST_EXPANSION = MIB

COMMENT_RULE = "In a submit file, # starts a comment only at the start of a line"
COMMENT = re.compile(r"[ \t]#")
# Where a comment can never be part of the value.
_PLAIN_COMMANDS = re.compile(r"request_(cpus|memory|disk|gpus)|should_transfer_files|when_to_transfer_output|universe")
_COUNT_AND_COMMENT = re.compile(r"(\d+[ \t]+)?#.*")
_ITEM_FILE = re.compile(r"(.*?\bfrom\s+(?:\[[\d:\s-]*\]\s*)?)([^(\[\s].*(?<!\|))", re.IGNORECASE)


def canonical(name: str) -> str:
    """Names ignore case, and ``+X`` is ``MY.X``."""
    return re.sub(r"^\+", "my.", name.lower())


def is_true(value: str) -> bool:
    return value.strip().lower() not in ("", "false", "f", "no", "n", "0")


@dataclass(frozen=True)
class Statement:
    """``text`` is as the user wrote it, with the comments before it; ``line`` is its logical line."""

    text: str
    line: str = ""
    name: str | None = None
    value: str = ""

    @property
    def queue_arguments(self) -> str | None:
        match = None if self.name else _QUEUE.fullmatch(self.line)
        return (match[1] or "") if match else None

    @property
    def item_variables(self) -> set[str]:
        match = _ITEMS.match(self.queue_arguments or "")
        return set(re.findall(r"(?<![\w(])[a-z_][\w.]*", match[1].lower())) if match else set()

    @property
    def included_path(self) -> str | None:
        match = _INCLUDE.fullmatch(self.line)
        return match[1] if match else None


def statements(source: str) -> Iterator[Statement]:
    """Their texts add up to the source, with a final newline."""
    lines = iter(source.removesuffix("\n").split("\n"))
    taken: list[str] = []
    logical = ""

    def take_until(end: str) -> list[str]:
        first = len(taken)
        for each in lines:
            taken.append(each)
            if each.strip().startswith(end):
                break
        return taken[first:-1]

    for physical in lines:
        taken.append(physical)
        if physical.lstrip().startswith("#"):
            continue
        logical += physical.strip()
        if logical.endswith("\\"):
            logical = logical[:-1]
            continue
        name, value = None, ""
        if match := _LONG_ASSIGNMENT.fullmatch(logical):
            name, value = canonical(match[1]), "\n".join(take_until(f"@{match[2]}"))
        elif match := _ASSIGNMENT.fullmatch(logical):
            name, value = canonical(match[1]), match[2]
        elif _QUEUE.fullmatch(logical) and logical.count("(") > logical.count(")"):
            take_until(")")
        yield Statement("\n".join(taken) + "\n", logical, name, value)
        taken, logical = [], ""
    if taken:
        yield Statement("\n".join(taken) + "\n", logical)


class Definitions:
    """The commands and macros in force, by canonical name. An empty value counts as none, as in HTCondor."""

    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        self.values = dict(values or {})
        self.per_job: set[str] = set()
        self._branches: list[tuple[bool, bool]] = []  # for each open ``if``: this branch is taken; one has been

    @property
    def is_active(self) -> bool:
        return all(is_taken for is_taken, _ in self._branches)

    def read(self, statement: Statement) -> None:
        if statement.name:
            if self.is_active:
                self.define(statement.name, statement.value)
        elif match := _BRANCH.fullmatch(statement.line):
            keyword = match[1].lower()
            was_taken = self._branches.pop()[1] if keyword != "if" and self._branches else False
            if keyword != "endif":
                is_taken = not was_taken and (keyword == "else" or self._holds(match[2]))
                self._branches.append((is_taken, was_taken or is_taken))

    def define(self, name: str, value: str) -> None:
        """A value's references to itself are expanded at once; all others when it is used."""
        name = canonical(name)
        earlier = self.values.get(name)
        value = _MACRO.sub(lambda each: (earlier or each[2] or "") if each[1].lower() == name else each[0], value)
        self.values[name] = value[:_LONGEST_EXPANSION]

    def spelling(self, *names: str) -> str | None:
        """The first of these synonyms that has a value."""
        return next((name for name in names if self.values.get(name) or name in self.per_job), None)

    def get(self, *names: str) -> str:
        """The expanded value of the first of these synonyms that has one."""
        name = self.spelling(*names)
        return self.expand(f"$({name})") if name else ""

    def expand(self, value: str, *, keep_unknown: bool = False) -> str:
        """:param keep_unknown: leave to HTCondor the macros that we have not seen, such as its configuration's"""

        def replacement(macro: re.Match[str]) -> str:
            name = macro[1].lower()
            if name in _PER_JOB or name in self.per_job or (keep_unknown and name not in self.values):
                return macro[0]
            return self.values.get(name) or macro[2] or ""

        for _ in range(_DEEPEST):
            expanded = _MACRO.sub(replacement, value)
            if expanded == value or len(expanded) > _LONGEST_EXPANSION:
                break
            value = expanded
        return value.strip()

    def _holds(self, condition: str) -> bool:
        condition = self.expand(condition)
        if condition.startswith("!"):
            return not self._holds(condition[1:])
        if match := re.fullmatch(r"defined\b\s*(.*)", condition, re.IGNORECASE):
            return bool(self.values.get(canonical(match[1])))
        return not condition.lower().startswith("version <") and is_true(condition)


def comment_warnings(parts: Iterable[Statement], where: str) -> list[str]:
    """Raises where HTCondor would refuse, since its own message names no file, and a line of our copy."""
    warnings, number = [], 0
    for each in parts:
        number += each.text.count("\n")
        place = f"{where}, line {number}"
        if _COUNT_AND_COMMENT.fullmatch(each.queue_arguments or ""):
            raise InvalidInput(f"{place}: queue cannot have a comment after it. {COMMENT_RULE}.")
        if each.name and "@=" not in each.line and COMMENT.search(re.sub(r'".*"', "", each.value)):
            if _PLAIN_COMMANDS.fullmatch(each.name):
                raise InvalidInput(f"{place}: {each.name} cannot have a comment after it. {COMMENT_RULE}.")
            warnings.append(f"{place}: {each.name}: the # and what follows are part of the value. {COMMENT_RULE}")
    return warnings


def item_file(queue: Statement) -> tuple[str, str] | None:
    """For ``queue … from FILE``, the statement up to the file, and the file."""
    match = _ITEM_FILE.fullmatch(queue.line)
    return (match[1], match[2]) if match else None


def without_blank_lines(items: str) -> str | None:
    """None if there is nothing to drop. HTCondor would queue a job for each, and keep a byte-order mark."""
    lines = items.removesuffix("\n").split("\n")
    kept = [line for line in (lines[0].removeprefix("\ufeff"), *lines[1:]) if line.strip()]
    return "".join(f"{line}\n" for line in kept) if items and kept != lines else None
