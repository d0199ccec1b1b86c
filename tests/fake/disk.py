"""The file system under ``work_dir``, as far as it can misbehave."""

from dataclasses import dataclass
from pathlib import Path

NO_SPACE = "No space left on device"


@dataclass
class Disk:
    """``lag`` is the seconds that a job's files take to show up on the submit host."""

    is_full: bool = False
    lag: float = 0


DAMAGES = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "an object": lambda path: path.write_text("{}\n"),
    "a list": lambda path: path.write_text('[{"version": 1, "event": null}]\n'),
}
