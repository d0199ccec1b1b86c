"""What tells a file's contents apart without reading them: its size, and the time of its last change."""

from __future__ import annotations

import asyncio
import bisect
import hashlib
import json
import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from airflow_provider_batch._model.errors import InvalidInput, Outage
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files

MAX_FILES = 1_000_000
_SECONDS = 900
_TOO_MANY = 3

# Arguments: how many files to look at, and whether to look into directories. Links are followed, unless they
# lead nowhere or in a circle.
_STAT = r"""
export LC_ALL=C; shopt -s dotglob nullglob; left=$1 deep=$2 paths=()
stat --printf '' / || exit
flush() { ((${#paths[@]} == 0)) || stat -L --printf '%f %s:%.9Y %n\0' -- "${paths[@]}" 2>/dev/null; paths=(); }
visit() {
    local each above=("${above[@]}" "$inside") inside other
    for each; do
        ((left-- > 0)) || exit 3
        [ -r "$each" ] || continue
        [[ ! -L $each ]] || for other in "${above[@]}"; do [[ ! $each -ef $other ]] || continue 2; done
        inside=$each
        paths+=("$each"); ((${#paths[@]} < 400)) || flush
        [[ ! $deep || ! -d $each ]] || visit "${each%/}"/*
    done
}
eval "visit $(cat)"; flush
"""


@dataclass(frozen=True, slots=True)
class Found:
    """
    :param changed_at: in epoch seconds; for a directory, the latest of its files
    :param inside: all paths below a directory, and for each whether it is a directory too
    """

    identity: str
    changed_at: float = 0
    is_directory: bool = False
    inside: tuple[tuple[str, bool], ...] = ()

    def as_links(self, path: str, name: str) -> dict[str, files.Link | None]:
        """A copy of it under ``name``, made of directories and of links to its files."""
        return {
            name + each.removeprefix(path): None if is_directory else files.Link(each)
            for each, is_directory in ((path, self.is_directory), *self.inside)
        }


async def identify(site: Site, paths: Collection[str], *, deep: bool = True) -> dict[str, Found]:
    """
    Of these absolute paths, those that can be read. It takes one round trip.

    :param deep: a directory's identity covers all that is in it
    """
    if not (paths := list(dict.fromkeys(paths))):
        return {}
    arguments = (str(MAX_FILES), "deep" * deep)
    answer = await files.shell(site.transport, _STAT, *arguments, stdin=files.as_words(paths), timeout=_SECONDS)
    if answer.returncode == _TOO_MANY:
        raise InvalidInput(
            f"The references, of which the first is {paths[0]!r}, have more than the limit of {MAX_FILES:,} files. "
            "Pack them in an archive, or give the path as text."
        )
    if answer.returncode:
        raise Outage(f"Could not look at files on {site.transport.host}: {answer.err}")
    return await asyncio.to_thread(_parse, answer.stdout, paths, deep)


def _parse(stdout: bytes, paths: Collection[str], deep: bool) -> dict[str, Found]:
    rows = (row.split(" ", 2) for row in to_text(stdout).split("\0")[:-1])
    marks = {path: None if stat.S_ISDIR(int(mode, 16)) else mark for mode, mark, path in rows}
    names = sorted(marks)
    return {
        path: Found(mark, _time_in(mark)) if (mark := marks[path]) else _directory(path, marks, names, deep)
        for path in paths
        if path in marks
    }


def _directory(path: str, marks: Mapping[str, str | None], names: list[str], deep: bool) -> Found:
    if not deep:
        return Found("directory", is_directory=True)
    stem = path.rstrip("/")
    inside = names[bisect.bisect_right(names, f"{stem}/") : bisect.bisect_left(names, f"{stem}0")]  # 0 follows /
    digest = hashlib.sha256(json.dumps([(name[len(stem) :], marks[name]) for name in inside]).encode())
    changed_at = max((_time_in(mark) for name in inside if (mark := marks[name])), default=0)
    listed = tuple((name, marks[name] is None) for name in inside)
    return Found(f"directory:{digest.hexdigest()[:32]}", changed_at, True, listed)


def _time_in(mark: str) -> float:
    return float(mark.partition(":")[2])
