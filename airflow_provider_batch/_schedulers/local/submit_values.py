"""The small languages inside a submit file's values. Pure; each raises ``ValueError`` with what is wrong."""

from __future__ import annotations

import re

_QUOTED_WORD = re.compile(r"(?:'(?:[^']|'')*'|[^ \t\r\n'])+")
_QUOTED_PART = re.compile(r"'((?:[^']|'')*)'")


def arguments(value: str) -> list[str]:
    if value.startswith('"'):
        return _new_syntax(value)
    if re.search(r'(?<!\\)"', value):
        raise ValueError('a double quote must be written \\", unless the whole value is in double quotes')
    return re.findall(r"[^ \t\r\n]+", value.replace('\\"', '"'))


def environment(value: str) -> dict[str, str]:
    entries = _new_syntax(value) if value.startswith('"') else [each.lstrip() for each in value.split(";")]
    pairs = [entry.partition("=") for entry in entries if entry]
    if not all(name and sign for name, sign, _ in pairs):
        raise ValueError("each entry must be NAME=value")
    return {name: text for name, _, text in pairs}


def file_list(value: str) -> list[str]:
    names = [] if value == '""' else [name.strip() for name in value.split(",") if name.strip()]
    _check_not_urls(names)
    return names


def remaps(value: str) -> dict[str, str]:
    if not re.fullmatch(r'".*"', value, re.DOTALL):
        raise ValueError('it must be in double quotes, as "name = new name; other = new other"')
    rules = [re.split(r"(?<!\\)=", rule, maxsplit=1) for rule in re.split(r"(?<!\\);", value[1:-1]) if rule.strip()]
    if any(len(rule) != 2 for rule in rules):
        raise ValueError("each entry must be name = new name")
    found = dict([re.sub(r"\\([;=])", r"\1", side.strip()) for side in rule] for rule in rules)
    _check_not_urls(list(found.values()))
    return found


def boolean(value: str) -> bool:
    """Expressions have been worked out to numbers by now."""
    if not re.fullmatch(r"-?\d+", value):
        raise ValueError("it must be true or false")
    return bool(int(value))


def one_of(value: str, *, choices: tuple[str, ...]) -> str:
    if value.lower() not in choices:
        raise ValueError(f"it must be one of {', '.join(choices)}")
    return value.lower()


def _new_syntax(value: str) -> list[str]:
    """In double quotes. Single quotes group words, and a quote of either kind is doubled to stand for itself."""
    if not (match := re.fullmatch(r'"((?:[^"]|"")*)"', value)):
        raise ValueError('a value that starts with a double quote must end with one, and any inside be written ""')
    text = match[1].replace('""', '"')
    if text.count("'") % 2:
        raise ValueError("a single quote is never closed")
    return [_QUOTED_PART.sub(lambda part: part[1].replace("''", "'"), word) for word in _QUOTED_WORD.findall(text)]


def _check_not_urls(names: list[str]) -> None:
    for name in names:
        if scheme := re.match(r"[A-Za-z][\w+.-]*://", name):
            raise ValueError(f"the local backend transfers files on this machine, not {scheme[0]} addresses")
