"""Files on the submit host, many per round trip, with nothing but bash, coreutils and tar."""

from __future__ import annotations

import asyncio
import contextlib
import io
import re
import secrets
import shlex
import tarfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from airflow_provider_batch._model.errors import NoSpace, Outage
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._transport.base import BASH, DEFAULT_TIMEOUT, Transport
from airflow_provider_batch._transport.process import Completed

_FILES_PER_ARCHIVE = 2500  # an archive is built in memory, at 1 KiB or more a file

# One `wc` sizes hundreds of files, and only those with something new cost a process. `wc` opens each file,
# which makes an NFS client drop its cached size.
_READ = r"""
export LC_ALL=C; mark=$1; IFS=$'\n'; set -f; rows=(); paths=()
flush() {
    local i=0 line size
    for line in $(wc -c "${paths[@]}" 2>/dev/null); do
        line=${line#"${line%%[0-9]*}"}; size=${line%% *}
        while [ $i -lt ${#paths[@]} ] && [ "${paths[i]}" != "${line#* }" ]; do i=$((i + 1)); done
        [ $i -lt ${#paths[@]} ] || break
        IFS=' '; set -- ${rows[i]}; IFS=$'\n'
        printf '%s%s %s\n' "$mark" "$1" "$size"
        start=$2; [ $start -ge 0 ] || start=$((size + start > 0 ? size + start : 0))
        count=$((size - start < $3 ? size - start : $3))
        if [ $count -le 0 ]; then :
        elif [ $start = 0 ]; then head -c $count "${paths[i]}"
        else tail -c +$((start + 1)) "${paths[i]}" | head -c $count; fi
        i=$((i + 1))
    done
    rows=(); paths=()
}
for row in $(cat); do
    [ -f "/${row#* /}" ] || continue
    rows+=("${row%% /*}"); paths+=("/${row#* /}")
    [ ${#paths[@]} -lt 400 ] || flush
done
[ ${#paths[@]} = 0 ] || flush
true
"""


# claim NAME TOKEN SIZE: give stdin that name, whole, unless it is taken. Succeeds if the file is then ours.
# `ln` is exclusive on every shared file system, but NFS may misreport it, so the link is looked at.
CLAIM = r"""
claim() {
    local draft=.draft-$2 said is_ours
    said=$(umask 077; LC_ALL=C dd of="$draft" bs=65536 conv=fsync 2>&1) && [ $(wc -c <"$draft") = "$3" ] &&
        said=$(LC_ALL=C ln "$draft" "$1" 2>&1)
    [ "$draft" -ef "$1" ]; is_ours=$?
    rm -f "$draft"
    [ -e "$1" ] || { echo "$said" >&2; exit 1; }
    return $is_ours
}
"""
_PROBE = 'head -c 8192 /dev/zero | LC_ALL=C dd of="$1/.probe-$$" conv=fsync; rm -f -- "$1/.probe-$$"'
_NO_SPACE = re.compile("No space left on device|(?:Dis[kc] )?[Qq]uota exceeded")


@dataclass(frozen=True)
class Slice:
    """Up to ``length`` bytes of the file at an absolute path. A negative ``start`` counts from its end."""

    path: str
    start: int = 0
    length: int = 0


@dataclass(frozen=True)
class Content:
    """The bytes of a slice, and the size of the whole file."""

    data: bytes
    size: int


@dataclass(frozen=True)
class Link:
    target: str


async def shell(
    transport: Transport, script: str, *args: str, stdin: bytes = b"", timeout: float = DEFAULT_TIMEOUT
) -> Completed:
    """Run one of our own scripts. Whatever came from a user goes in ``args`` or ``stdin``, where it stays text."""
    return await transport.run(script_argv(script, *args), stdin=stdin, timeout=timeout, setup=False)


def as_words(words: Iterable[str]) -> bytes:
    """For ``eval "array=($(cat))"``. That is many times as fast as ``read``, which takes a pipe byte by byte."""
    return to_bytes(shlex.join(words))


def script_argv(script: str, *args: str) -> list[str]:
    return [*BASH, script, "airflow-batch", *args]


async def read(transport: Transport, slices: Sequence[Slice]) -> list[Content | None]:
    """One answer per slice: None where there is no readable regular file."""
    mark = secrets.token_hex(12)
    rows = [
        f"{number} {each.start} {each.length} {each.path}\n"
        for number, each in enumerate(slices)
        if each.path.startswith("/") and "\n" not in each.path
    ]
    found: list[Content | None] = [None] * len(slices)
    if not rows:
        return found
    answer = await transport.run(script_argv(_READ, mark), stdin=to_bytes("".join(rows)), setup=False, umask=False)
    if answer.returncode:
        raise Outage(f"Could not read files on {transport.host}: {answer.err}")
    for part in answer.stdout.split(mark.encode())[1:]:
        header, _, data = part.partition(b"\n")
        number, size = map(int, header.split())
        found[number] = Content(data, size)
    return found


async def write(transport: Transport, directory: str, files: Mapping[str, bytes | Link | None]) -> None:
    """
    Make ``directory`` and put these files in it, by relative path; None makes a directory.

    Files are readable by their owner alone, since they may hold a job's secrets. A reader may see one half written.
    """
    # Not `tar -C`, which reads a backslash in the name as an escape.
    script = (
        'export LC_ALL=C; mkdir -p -- "$1" && cd -- "$1" && exec tar -x -m --no-same-owner --no-same-permissions -f -'
    )
    parts, timeout = archives(list(files.items())), DEFAULT_TIMEOUT + min(len(files), _FILES_PER_ARCHIVE) / 50
    while archive := await asyncio.to_thread(next, parts, b""):
        answer = await shell(transport, script, directory, stdin=archive, timeout=timeout)
        if answer.returncode:
            raise failure(f"Could not write to {directory} on {transport.host}", answer)


async def remove(transport: Transport, *directories: str) -> None:
    """Best effort."""
    with contextlib.suppress(Outage):
        await shell(transport, 'rm -rf -- "$@"', *directories)


async def is_full(transport: Transport, directory: str) -> bool:
    """By trying, since ``df`` knows nothing of quotas."""
    return bool(_NO_SPACE.search((await shell(transport, _PROBE, directory)).err))


def failure(what: str, answer: Completed) -> Outage:
    """One line for one cause, where tar has one for each file."""
    if full := _NO_SPACE.search(answer.err):
        return NoSpace(f"{what}: the disk is full ({full[0]}).")
    first_line = answer.err.partition("\n")[0]
    return Outage(f"{what}: {first_line[:500]}")


def archives(entries: Sequence[tuple[str, bytes | Link | None]]) -> Iterator[bytes]:
    """Each is a whole tar archive, and there is at least one."""
    for start in range(0, len(entries) or 1, _FILES_PER_ARCHIVE):
        yield _pack(entries[start : start + _FILES_PER_ARCHIVE])


def _pack(entries: Sequence[tuple[str, bytes | Link | None]]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for path, data in entries:
            entry = tarfile.TarInfo(path)
            entry.mtime = int(time.time())
            if data is None:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o777
            elif isinstance(data, Link):
                entry.type, entry.linkname, data = tarfile.SYMTYPE, data.target, None
            else:
                entry.size, entry.mode = len(data), 0o700 if data.startswith(b"#!") else 0o600
            archive.addfile(entry, io.BytesIO(data or b""))
    return buffer.getvalue()
