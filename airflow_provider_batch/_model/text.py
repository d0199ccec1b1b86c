"""Text on the submit host is UTF-8, whatever this machine's locale. Other bytes pass through unchanged."""

from __future__ import annotations

import os
import re

# Colours and movements of the cursor; titles and links; character sets and other short codes.
TERMINAL_CODES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)?|[ -/]*[0-~]?)")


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


def as_on_a_terminal(output: str) -> list[str]:
    """The lines of a job's output without colours, and of a progress bar only the last state."""
    lines = storable(TERMINAL_CODES.sub("", output)).removesuffix("\n").split("\n")
    return [line.rstrip("\r").rpartition("\r")[2] for line in lines] if output else []
