"""Reading ``requirements``, a list or a file, into lines that need no other file of the worker's."""

from __future__ import annotations

import codecs
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.units import MIB, format_size
from airflow_provider_batch._runtime.environment_builder import CONSTRAINT, FIND_LINKS

MAX_BYTES = 2 * MIB
MAX_FILES = 100

_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]*://|\$\{", re.IGNORECASE)
_RELATIVE_PATH = re.compile(r"\.|[\w.+-]+/|[\w.+-]+\.(whl|zip|tar\.gz)\b")


def lines_of(requirements: object, folder: Path) -> list[str]:
    """Without comments, blank lines and continuations, and with each included file in the place of its name."""
    reader = _Reader()
    if isinstance(requirements, str | os.PathLike):
        return list(reader.file(folder / os.path.expanduser(requirements), ()))
    if isinstance(requirements, Sequence) and all(isinstance(each, str) for each in requirements):
        return list(reader.text("\n".join(requirements), "requirements", folder, ()))
    raise InvalidInput('requirements must be a list of texts, such as ["numpy==2.1.3"], or the path of a file.')


class _Reader:
    """No message quotes a line, which may hold a password."""

    def __init__(self) -> None:
        self._files = self._size = 0

    def file(self, path: Path, within: tuple[Path, ...]) -> Iterator[str]:
        self._files += 1
        if self._files > MAX_FILES:
            raise InvalidInput(f"requirements includes more than the limit of {MAX_FILES} files.")
        if not os.path.isfile(path):
            name = "that" if "@" in str(path) else path
            raise InvalidInput(
                f"requirements: {name} is not a file on the worker. A text names a file beside the DAG; "
                'packages go in a list, such as ["numpy==2.1.3"].'
            )
        if path.resolve() in within:
            raise InvalidInput(f"The requirements file {path} includes itself.")
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            self._count(len(data))
            # PowerShell saves `pip freeze >FILE` as UTF-16.
            text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
        except OSError as error:
            raise InvalidInput(f"The requirements file {path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError as error:  # a comment may be in any encoding
            text = error.object.decode("utf-8-sig", "replace")
        yield from self.text(text, str(path), path.parent, (*within, path.resolve()))

    def text(self, text: str, name: str, folder: Path, within: tuple[Path, ...]) -> Iterator[str]:
        self._count(0 if within else len(text))
        for number, line in _logical_lines(text):
            where = f"{name}, line {number}"
            if re.search("[\0-\x08\ud800-\udfff\ufffd]", line):
                raise InvalidInput(f"{where} is not text. Save the file as UTF-8.")
            option, value = found.groups() if (found := _OPTION.fullmatch(line)) else ("", "")
            if option in ("-e", "--editable") or _RELATIVE_PATH.match(line):
                raise InvalidInput(
                    f"{where} is an editable install or a relative path, and the environment is built on the submit "
                    "host. Name a wheel there by its absolute path. Modules beside the DAG are sent in any case."
                )
            if option in ("-f", "--find-links"):
                path = _path(value, where)
                is_whole = path.startswith("~/") or _ADDRESS.match(path)
                yield FIND_LINKS + (path if is_whole else os.path.abspath(folder / path))
            elif _ADDRESS.match(value.lstrip("\"'")):
                yield line
            elif option in ("-r", "--requirement"):
                yield from self.file(folder / os.path.expanduser(_path(value, where)), within)
            elif option in ("-c", "--constraint"):
                included = self.file(folder / os.path.expanduser(_path(value, where)), within)
                yield from (each if each.startswith(("-", CONSTRAINT)) else CONSTRAINT + each for each in included)
            else:
                yield line

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MAX_BYTES:
            raise InvalidInput(f"requirements is larger than the limit of {format_size(MAX_BYTES)}.")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """As pip reads them: a backslash joins lines, but not at the end of a line that is all comment."""
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        is_comment = line.lstrip().startswith("#")
        parts.append("" if is_comment else line.removesuffix("\\"))
        if is_comment or not line.endswith("\\"):
            if whole := _COMMENT.sub("", "".join(parts)).strip():
                yield number - len(parts) + 1, whole
            parts = []


def _path(value: str, where: str) -> str:
    try:
        words = shlex.split(value)
    except ValueError:
        words = []
    if len(words) != 1:
        raise InvalidInput(f"{where} must have one option and one path. Put quotes around a path with spaces.")
    return words[0]
