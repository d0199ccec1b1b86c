"""A job's output as a terminal would have left it: in colour, and with one line for a progress bar."""

from __future__ import annotations

import re
from collections.abc import Callable

from airflow_provider_batch._model.text import TERMINAL_CODES

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NOISE = re.compile(TERMINAL_CODES.pattern + r"|[\x00-\x08\x0b-\x1f\x7f]")


def as_last_seen(text: str) -> str:
    """Each line as its last update left it, with no control sequence but those for colours."""
    lines = (_last_update(line) if "\r" in line else line for line in text.split("\n"))
    return _NOISE.sub(lambda found: found[0] if _COLOUR.fullmatch(found[0]) else "", "\n".join(lines))


def plain(text: str) -> str:
    return _NOISE.sub("", text)


def masked_in_colour(text: str, mask: Callable[[str], str]) -> str:
    """A change of colour inside a secret would keep it from being found, so such a line loses its colours."""
    lines, hidden = text.split("\n"), mask(plain(text)).split("\n")
    if len(lines) != len(hidden):  # a secret of several lines
        return "\n".join(hidden)
    return "\n".join(line if plain(line) == own else f"{own}\x1b[m" for line, own in zip(lines, hidden, strict=True))


def _last_update(line: str) -> str:
    return next((update for update in reversed(line.split("\r")) if plain(update).strip()), "")
