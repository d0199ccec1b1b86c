"""What a node is called in rows, logs and statistics."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping

from airflow_provider_batch._tree.spawn import Work

_LABEL_LENGTH = 48


def without_secrets(work: Work, hide: Callable[[str], str]) -> Work:
    """A label shortens what a node runs, and no mask would find what is left of a secret. So this comes first."""

    def argument(value: object) -> object:
        if isinstance(value, list | dict):  # a label does not show what is in these
            return value
        hidden = hide(str(value))
        return value if hidden == str(value) else hidden

    shown = dict(work)
    for name in ("name", "item", "command", "args", "kwargs"):
        if isinstance(part := work.get(name), str):
            shown[name] = hide(part)
        elif isinstance(part, Mapping):
            shown[name] = {key: argument(each) for key, each in part.items()}
        elif part:
            shown[name] = [argument(each) for each in part]
    return shown


def kind_of(work: Work) -> str:
    """What statistics are grouped by: the function, or the command's name or program."""
    if "item" in work:
        return "item"
    if "function" in work:
        return str(work["function"]).rpartition(":")[2]
    words = work["command"].split() if isinstance(work["command"], str) else work["command"]
    return str(work.get("name") or os.path.basename(words[0]))[:_LABEL_LENGTH]


def label_of(work: Work) -> str:
    """Short, and as telling as can be, such as ``split('part-3.txt', 2)``."""
    if "name" in work:
        text = work["name"]
    elif "function" in work:
        arguments = [_brief(each) for each in work.get("args", ())[:5]]
        arguments += [f"{name}={_brief(each)}" for name, each in list(work.get("kwargs", {}).items())[:5]]
        text = f"{kind_of(work)}({', '.join(arguments)})"
    elif "item" in work:
        text = work["item"]
    else:
        words = work["command"].split() if isinstance(work["command"], str) else work["command"]
        text = " ".join(map(_last_name, words[:20]))
    text = re.sub(r"[\s\x00-\x1f\ud800-\udfff]+", " ", text[:500]).strip()
    return str(text if len(text) <= _LABEL_LENGTH else text[: _LABEL_LENGTH - 1] + "…")


def _brief(value: object) -> str:
    return repr(_last_name(value)) if isinstance(value, str) else "…" if isinstance(value, list | dict) else repr(value)


def _last_name(word: str) -> str:
    return (os.path.basename(word) or word) if word.startswith("/") else word
