"""Text on the submit host is UTF-8, whatever this machine's locale. Other bytes pass through unchanged."""

from __future__ import annotations

import os


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def local_path(path: str) -> str:
    """As this machine's file calls take it, so that a name has the same bytes here and on the submit host."""
    return os.fsdecode(to_bytes(path))


def storable(text: str) -> str:
    """Without what a database or a log would refuse: NUL, and halves of surrogate pairs."""
    return text.encode(errors="replace").decode().replace("\0", "\N{REPLACEMENT CHARACTER}")
