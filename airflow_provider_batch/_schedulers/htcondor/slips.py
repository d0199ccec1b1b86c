"""Two things that people leave in submit files, and that HTCondor reads otherwise than they mean."""

from __future__ import annotations

import re
from collections.abc import Iterable

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._schedulers.htcondor.submit_file import Statement

_RULE = "In a submit file, # starts a comment only at the start of a line"
_COMMENT = re.compile(r"[ \t]#")
# Where a comment can never be part of the value.
_PLAIN_COMMANDS = re.compile(r"request_(cpus|memory|disk|gpus)|should_transfer_files|when_to_transfer_output|universe")
_COUNT_AND_COMMENT = re.compile(r"(\d+[ \t]+)?#.*")
_ITEM_FILE = re.compile(r"(.*?\bfrom\s+(?:\[[\d:\s-]*\]\s*)?)([^(\[\s].*(?<!\|))", re.IGNORECASE)


def comment_warnings(parts: Iterable[Statement], where: str) -> list[str]:
    """Raises where HTCondor would refuse, since its own message names no file, and a line of our copy."""
    warnings, number = [], 0
    for each in parts:
        number += each.text.count("\n")
        place = f"{where}, line {number}"
        if _COUNT_AND_COMMENT.fullmatch(each.queue_arguments or ""):
            raise InvalidInput(f"{place}: queue cannot have a comment after it. {_RULE}.")
        if each.name and "@=" not in each.line and _COMMENT.search(re.sub(r'".*"', "", each.value)):
            if _PLAIN_COMMANDS.fullmatch(each.name):
                raise InvalidInput(f"{place}: {each.name} cannot have a comment after it. {_RULE}.")
            warnings.append(f"{place}: {each.name}: the # and what follows are part of the value. {_RULE}")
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
