"""Reading and writing a script's ``#SBATCH`` lines, by the rules of sbatch itself. Pure."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._schedulers.slurm.options import FLAGS, KNOWN, SHORT, VALUE_OPTIONAL, Options, long_name

_MARK = "#SBATCH"
_BLANKS = " \t\r\v\f"


@dataclass(frozen=True)
class Directives:
    """
    :param options: the last value of each option, by its long name
    :param foreign: ``#PBS`` and ``#BSUB`` lines, which sbatch translates
    :param ignored: numbers of the ``#SBATCH`` lines that sbatch does not read: indented, or below a command
    """

    options: Options
    foreign: tuple[str, ...] = ()
    ignored: tuple[int, ...] = ()


def parse(script: str, name: str = "The script") -> Directives:
    if not script.strip():
        raise InvalidInput(f"{name} is empty.")
    if not script.startswith("#!"):
        raise InvalidInput(f"{name} is not a batch script: its first line must name an interpreter, as #!/bin/bash.")
    if "\0" in script:
        raise InvalidInput(f"{name} holds a NUL character. Save it as plain UTF-8 text.")
    words: deque[tuple[str, str]] = deque()
    foreign, ignored = [], []
    in_header = True
    for number, line in enumerate(script.split("\n"), 1):
        text = line.lstrip(_BLANKS)
        in_header = in_header and text[:1] in ("", "#")
        if in_header and line.startswith(_MARK):
            where = f"{name}, line {number}"
            words.extend((word, where) for word in _split(line.removeprefix(_MARK), where))
        elif text.startswith(_MARK):
            ignored.append(number)
        elif in_header and line.startswith(("#PBS", "#BSUB")):
            foreign.append(line)
    options: Options = {}
    for option, value in _read_options(words):
        earlier = options.pop(option, None)
        options[option] = f"{earlier},{value}" if earlier and option == "mail-type" else value
    return Directives(options, () if "ignore-pbs" in options else tuple(foreign), tuple(ignored))


def write(name: str, value: str | None) -> str:
    """The line that gives an option exactly this value."""
    if value is None:
        return f"{_MARK} --{name}"
    if re.search(r"[\0\n\r]", value):
        raise InvalidInput(f"The value of --{name} must be one line of text.")
    if not re.fullmatch(r"[\w%+,./:=@\[\]-]*", value, re.ASCII):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"{_MARK} --{name}={value}"


def _split(line: str, where: str) -> Iterator[str]:
    """Unlike in a shell, a backslash escapes inside single quotes too, and ``#`` ends the line even within a word."""
    word, quote, started = "", "", False
    characters = iter(line)
    for character in characters:
        if character == "\\":
            word += next(characters, "")
        elif quote and character != quote:
            word += character
        elif character in "'\"":
            quote = "" if quote else character
        elif character == "#":
            break
        elif character in _BLANKS:
            if word:
                yield word
            elif started:  # an empty pair of quotes ends the line
                return
            word, started = "", False
            continue
        else:
            word += character
        started = True
    if quote:
        raise InvalidInput(f"{where}: a {quote} is never closed.")
    if word:
        yield word


def _read_options(words: deque[tuple[str, str]]) -> Iterator[tuple[str, str | None]]:
    """As getopt_long does. sbatch joins all lines first, so a value may stand on the line after its option."""
    while words:
        word, where = words.popleft()
        if word.lower() in ("hetjob", "packjob", ":"):
            raise InvalidInput(f"{where}: heterogeneous jobs are not supported. Give each component its own task.")
        if match := re.fullmatch(r"--([A-Za-z][\w-]*)(?:=(.*))?", word, re.DOTALL):
            name, value = long_name(match[1]), match[2]
            if name in FLAGS and value is not None:
                raise InvalidInput(f"{where}: --{name} takes no value.")
        elif word.startswith("-") and word[1:2] in SHORT:
            name, value = SHORT[word[1]], word[2:] or None
            if name in FLAGS and value:
                words.appendleft((f"-{value}", where))
                value = None
        else:
            raise InvalidInput(f"{where}: {word!r} is not an sbatch option. Quote a value that has spaces.")
        if value is None and name not in FLAGS | VALUE_OPTIONAL:
            if words and (name in KNOWN or not words[0][0].startswith("-")):
                value = words.popleft()[0]
            elif name in KNOWN:
                raise InvalidInput(f"{where}: --{name} needs a value.")
        yield name, value
