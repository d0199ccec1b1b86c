"""
Text that must stay text in a submit file or a ClassAd.

``condor_submit`` expands ``$(X)`` in every value, and the schedd expands ``$$(X)`` in every attribute when the job is
matched. The first has no general escape, so each context has its own function. The second has none that survives
``condor_submit``, and one that fails to expand can crash a schedd of version 23, so it is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._schedulers.htcondor.submit_file import canonical

# A macro that nobody defines. It keeps blanks from being trimmed, and a last backslash from joining two lines.
_NOTHING = "$(airflow_batch_nothing)"

NAME = re.compile(r"\+?[A-Za-z_][\w.]*", re.ASCII)
_KEYWORDS = {"queue", "if", "elif", "else", "endif", "include", "use", "iterate"}
_RESERVED = ("my.airflowbatch", "my.jobstatus")


def one_line(value: str, what: str) -> str:
    # The value may be a secret, so no message quotes it.
    if re.search(r"[\n\r\0]", value):
        raise InvalidInput(f"{what} holds a line break or a NUL character, which HTCondor cannot be given.")
    return value


def native(value: str, what: str) -> str:
    """The value of a submit command whose macros are meant to expand."""
    value = one_line(value, what).strip()
    return value + _NOTHING if value.endswith("\\") else value


def text(value: str, what: str) -> str:
    """The value of a macro, or of a submit command that takes plain text such as a path."""
    _refuse(r"\$\$\w*\(|\$\(dollar\)", value, what)
    return re.sub(r"^(?=\s)|(?<=[\s\\])\Z", _NOTHING, re.sub(r"\$(?=\w*\()", "$(DOLLAR)", value))


def string(value: str, what: str) -> str:
    """The value of a ``MY.Name`` line that makes a string attribute. Its only escape is that of the quote."""
    return text('"' + value.replace('"', '\\"') + '"', what)


def words(values: Iterable[str], what: str) -> str:
    """What goes between the double quotes of ``arguments`` or ``environment``."""
    return " ".join(_word(_refuse(r"\$\$\(", value, what)) for value in values).replace('"', '""')


def _refuse(pattern: str, value: str, what: str) -> str:
    if found := re.search(pattern, one_line(value, what), re.IGNORECASE):
        raise InvalidInput(f"{what} holds {found[0]!r}, which HTCondor cannot be kept from expanding.")
    return value


def _word(value: str) -> str:
    # An opening quote after each dollar disarms a macro. Quoted parts must not touch, as '' is a quote.
    parts = [part if part == "$" else "'" + part.replace("'", "''") + "'" for part in re.split(r"(\$)", value) if part]
    return re.sub(r"\$(?=\$)", "$''", "".join(parts)) or "''"


def literal(value: str) -> str:
    """A string in a constraint or an edit. Backslashes are read differently by each tool, so they are refused."""
    if re.search(r"[\\\x00-\x1f]|\$\$\(", value):
        raise InvalidInput(f"{value!r} holds a backslash, a control character or '$$(', which HTCondor would misread.")
    return '"' + value.replace('"', '\\"') + '"'


def from_options(options: Mapping[str, object], what: str) -> dict[str, str]:
    """Macros in their values expand."""
    commands = {}
    for name, value in options.items():
        if not isinstance(value, str | int | float):
            raise InvalidInput(f"{what} {name!r} must be text, a number or a boolean, not {type(value).__name__}.")
        word = str(value).lower() if isinstance(value, bool) else str(value)
        commands[_checked_name(name, what)] = native(word, f"{what} {name!r}")
    return commands


def from_macros(macros: Mapping[str, str]) -> dict[str, str]:
    """Their values stay text."""
    return {_checked_name(name, "The macro"): text(value, f"macros[{name!r}]") for name, value in macros.items()}


def as_lines(commands: Mapping[str, str]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in commands.items())


def _checked_name(name: str, what: str) -> str:
    if not NAME.fullmatch(name) or name.lower() in _KEYWORDS or canonical(name).startswith(_RESERVED):
        raise InvalidInput(f"{what} {name!r} is not a name that can be set in a submit file.")
    return name
