"""A user's ``options`` and ``macros`` as submit commands, by name."""

from __future__ import annotations

import re
from collections.abc import Mapping

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._schedulers.htcondor import quoting
from airflow_provider_batch._schedulers.htcondor.submit_file import canonical

_NAME = re.compile(r"\+?[A-Za-z_][\w.]*", re.ASCII)
_KEYWORDS = {"queue", "if", "elif", "else", "endif", "include", "use", "iterate"}
_RESERVED = ("my.airflowbatch", "my.jobstatus")


def from_options(options: Mapping[str, object], what: str) -> dict[str, str]:
    """Macros in their values expand."""
    commands = {}
    for name, value in options.items():
        if not isinstance(value, str | int | float):
            raise InvalidInput(f"{what} {name!r} must be text, a number or a boolean, not {type(value).__name__}.")
        word = str(value).lower() if isinstance(value, bool) else str(value)
        commands[_checked_name(name, what)] = quoting.native(word, f"{what} {name!r}")
    return commands


def from_macros(macros: Mapping[str, str]) -> dict[str, str]:
    """Their values stay text."""
    return {_checked_name(name, "The macro"): quoting.text(text, f"macros[{name!r}]") for name, text in macros.items()}


def as_lines(commands: Mapping[str, str]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in commands.items())


def _checked_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name) or name.lower() in _KEYWORDS or canonical(name).startswith(_RESERVED):
        raise InvalidInput(f"{what} {name!r} is not a name that can be set in a submit file.")
    return name
