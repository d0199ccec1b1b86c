"""What a node is called in the view, and what it runs."""

from __future__ import annotations

import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping
from operator import itemgetter
from typing import Any

from airflow_provider_batch._model.references import with_references

_LENGTH = 56
_LONGEST_COMPARED = 2000
_WORD = re.compile(r"\W*\w{1,24}|\W+")


def script_of(work: Mapping[str, Any], spec: Mapping[str, Any]) -> str:
    """The file that tells the job what to run also has its variables, so this is shown in its place."""
    if "function" in work:
        return f"{work['function']}({', '.join(['job', *_arguments(work)])})"
    item = f"BATCH_ITEM={shlex.quote(_item(work))}\n" if "item" in work else ""
    return item + _line(work.get("command") or spec["command"])


def full_text(work: Mapping[str, Any]) -> str:
    """All that tells a node from others. It is what a search looks in."""
    if "item" in work:
        return _item(work) if "value" in work else str(work["item"])
    name = f"{work['name']}: " if "name" in work else ""
    if "function" in work:
        return f"{name}{work['function'].rpartition(':')[2]}({', '.join(_arguments(work))})"
    return name + _line(work["command"])


class Shortener:
    """Shortens a text to the words in which it differs most from ``others``. Secrets must be hidden first."""

    def __init__(self, others: Collection[str]) -> None:
        self._counts = Counter(word for text in others for word in set(_words(text)))
        self._starts = Counter(text[:_LENGTH] for text in others)
        self._all = len(others)

    def __call__(self, text: str) -> str:
        words = _words(text)
        if len(whole := "".join(words)) <= _LENGTH:
            return whole
        counts = [self._counts[word] for word in words]
        # The word before a rare one often names it, and the one after completes it.
        ranks = [(min(counts[max(0, place - 1) : place + 2]), count, place) for place, count in enumerate(counts)]
        telling = sorted(rank for rank in ranks if rank[0] < self._all)
        if not telling or (self._starts[text[:_LENGTH]] <= 1 and counts[0] < self._all):  # its start will do
            return f"{whole[:_LENGTH]}…"
        kept: set[int] = set()
        room = _LENGTH
        for *_, place in telling:
            if (room := room - len(words[place])) < 0 and kept:
                break
            kept.add(place)
        shown = "".join(word[:_LENGTH] if place in kept else "\0" for place, word in enumerate(words))
        return re.sub("\0+", "…", shown)


def _words(text: str) -> list[str]:
    return _WORD.findall(re.sub(r"[\s\x00-\x1f]+", " ", text[:_LONGEST_COMPARED]).strip())


def _arguments(work: Mapping[str, Any]) -> list[str]:
    named = [f"{name}={_json(each)}" for name, each in work.get("kwargs", {}).items()]
    return [*map(_json, work.get("args", ())), *named]


def _item(work: Mapping[str, Any]) -> str:
    value = with_references(work.get("value", work["item"]), itemgetter("path"))
    return value if isinstance(value, str) else _json(value)


def _line(command: Any) -> str:
    return command if isinstance(command, str) else shlex.join(with_references(command, itemgetter("path")))


_json = json.JSONEncoder(ensure_ascii=False).encode
