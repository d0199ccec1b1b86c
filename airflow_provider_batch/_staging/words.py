"""Arguments and variables as shell text. A reference becomes the path under which the job finds its file."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from airflow_provider_batch._model.references import ReferenceWord, with_references

_CARRIED = '"${BATCH_CARRIED-}"'


def shell_word(word: str) -> str:
    return _CARRIED * isinstance(word, ReferenceWord) + shlex.quote(word)


def shell_words(words: Iterable[str]) -> str:
    return " ".join(map(shell_word, words))


def json_word(value: Any) -> str:
    """A JSON text, with a path in place of each reference. ``value`` has no NUL."""
    text = json.dumps(with_references(value, lambda reference: f"\0{reference['path']}"), ensure_ascii=False)
    return f"'\"'{_CARRIED}".join(map(shlex.quote, text.split('"\\u0000')))


def exports(variables: Mapping[str, Any]) -> list[str]:
    """A list of references is written to a file first."""
    lines = []
    for name, value in variables.items():
        if isinstance(value, str):
            lines.append(f"export {name}={shell_word(value)}")
        else:
            listing = f"printf '%s\\0' {shell_words(value)}" if value else ":"
            lines.append(f'export {name}="$BATCH_DIR/.batch/paths.{name}"; {listing} >"${name}" || exit 125')
    return lines
