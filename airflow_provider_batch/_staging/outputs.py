"""Fetching the ``outputs`` of jobs that have succeeded onto the worker's disk, without trusting what arrives."""

from __future__ import annotations

import asyncio
import contextlib
import os
import posixpath
import shutil
import tarfile
import tempfile
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from airflow_provider_batch._model.errors import BadResult, BatchError, NotThere, Outage
from airflow_provider_batch._model.staged_paths import name_of_match, outermost
from airflow_provider_batch._model.text import local_path, to_bytes, to_text
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.streaming import CHUNK_BYTES

_MAX_MISSING_LISTED = 10
_OLD_BASH = 3
# Reads directories from stdin, and prints for each the matches of the pattern and then an empty name.
_LIST = r"""
export LC_ALL=C; IFS=; shopt -s nullglob
shopt -s globstar 2>/dev/null || [[ $1 != *'**'* ]] || { echo "$BASH_VERSION"; exit 3; }
eval "directories=($(cat))"
for directory in "${directories[@]}"; do
    if ! cd -- "/${directory#/}"; then :
    elif [ -e "$1" ]; then printf '%s\0' "$1"
    else for match in $1; do [ ! -e "$match" ] || printf '%s\0' "$match"; done; fi
    printf '\0'
done
"""
# Links are followed on the cluster, where they mean something.
_PACK = "cd / && COPYFILE_DISABLE=1 exec tar -c -h -f - --null -T -"


class NotFetched(BatchError):
    """The outputs are there but could not be copied, for a reason that may pass without running the job again."""


class NotRead(NotFetched):
    """That reason is on the cluster's side."""


class MissingOutput(NotThere):
    """``indexes`` are those of the jobs that lack it."""

    def __init__(self, pattern: str, places: Mapping[str, str]) -> None:
        listed = [place + (f" (index {index})" if index else "") for index, place in places.items()]
        more = f" and {len(listed) - _MAX_MISSING_LISTED} more" if len(listed) > _MAX_MISSING_LISTED else ""
        super().__init__(f"The output {pattern!r} is missing from {', '.join(listed[:_MAX_MISSING_LISTED])}{more}.")
        self.indexes = list(places)


async def fetch_reference(site: Site, path: str, destination: str, log: Log, *, is_directory: bool) -> Path:
    """Return where it is on the worker."""
    directory, name = posixpath.split(path)
    checked_name(name)
    goes_inside = destination.endswith("/") or (
        not is_directory and await asyncio.to_thread(os.path.isdir, destination)
    )
    await fetch_from(site, {destination.rstrip("/") + "/" * goes_inside: name}, {"": directory}, log)
    return Path(destination, local_path(name)) if goes_inside else Path(destination)


async def fetch_from(site: Site, outputs: Mapping[str, str], directories: Mapping[str, str], log: Log) -> None:
    """
    Nothing appears on the worker until all has arrived.

    :param directories: each job's, by its array index; that is empty for a single job
    """
    if not directories:
        return
    where = posixpath.commonpath(list(directories.values()))
    jobs = {index: each.strip("/") for index, each in directories.items()}
    names = {to: await site.await_files(partial(_find, site, jobs, each, to), log) for to, each in outputs.items()}
    scratch: list[Path] = []
    try:
        arrived = []
        for to, wanted in names.items():
            destination, directory = await asyncio.to_thread(_make_room, local_path(to))
            scratch.append(directory)
            await _download(site, where, wanted, directory)
            arrived += [
                (directory / local_path(str(path)), destination, local_path(name)) for path, name in wanted.items()
            ]
        await asyncio.to_thread(_publish_all, arrived)
    except (OSError, tarfile.TarError) as error:
        raise NotFetched(f"The outputs in {where} could not be saved on the worker: {error}") from None
    finally:
        for directory in scratch:
            await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)
    log.info("Fetched the outputs to %s", ", ".join(outputs))


async def matches_of(site: Site, directories: Collection[str], pattern: str) -> list[list[str]]:
    """For each directory, the sorted matches in it. A name that exists is taken as it is."""
    listing, limit = files.as_words(directories), 60 + len(directories) / 50
    answer = await files.shell(site.transport, _LIST, pattern, stdin=listing, timeout=limit)
    if answer.returncode == _OLD_BASH:
        raise BadResult(f"The pattern {pattern!r} needs bash 4, and {site.transport.host} has {answer.out.strip()}.")
    if answer.returncode:
        raise Outage(f"Could not look for {pattern!r} on {site.transport.host}: {answer.err}")
    listed = iter(to_text(answer.stdout).split("\0"))
    return [outermost(iter(lambda: next(listed, ""), "")) for _ in directories]


async def _find(site: Site, jobs: Mapping[str, str], pattern: str, to: str) -> dict[PurePosixPath, str]:
    """By each match's path from the root, its name below the destination; empty if it is to be the destination."""
    names, missing = {}, {}
    for (index, directory), matches in zip(jobs.items(), await matches_of(site, jobs.values(), pattern), strict=True):
        if not matches:
            missing[index] = f"/{directory}"
        for match in matches:
            is_renamed = match == pattern and not index and not to.endswith("/")
            name = "" if is_renamed else posixpath.join(index, name_of_match(pattern, str(checked_name(match))))
            names[checked_name(posixpath.join(directory, match))] = name
    if missing:
        raise MissingOutput(pattern, missing)
    return names


def _publish_all(arrived: Collection[tuple[Path, Path, str]]) -> None:
    for complete, destination, name in arrived:
        publish(complete, destination, name)


def _make_room(to: str) -> tuple[Path, Path]:
    """The destination without links, and a new hidden directory on the same file system."""
    destination = Path(os.path.realpath(to))
    parent = destination if destination.is_dir() else destination.parent
    parent.mkdir(parents=True, exist_ok=True)
    return destination, Path(tempfile.mkdtemp(prefix=".batch-partial-", dir=parent))


async def _download(site: Site, where: str, wanted: Collection[PurePosixPath], directory: Path) -> None:
    listing = iter([to_bytes("".join(f"./{path}\0" for path in wanted))])
    read_end, write_end = os.pipe()

    def unpack_all() -> None:
        with open(read_end, "rb") as stream:
            unpack(stream, directory, wanted)
            while stream.read(CHUNK_BYTES):
                pass

    # A thread of its own: many of these in the loop's pool would leave none to feed them.
    threads = ThreadPoolExecutor(1)
    unpacking = asyncio.wrap_future(threads.submit(unpack_all))
    threads.shutdown(wait=False)
    try:
        # A broken pipe means that the unpacking has failed, and it says why.
        with contextlib.suppress(BrokenPipeError), os.fdopen(write_end, "wb") as pipe:
            answer = await site.transport.stream(files.script_argv(_PACK), source=listing, sink=pipe.write)
            if answer.returncode:
                raise NotRead(f"The outputs in {where} could not be read: {answer.err[-500:]}")
    finally:
        await asyncio.gather(unpacking, return_exceptions=True)
    await unpacking


def checked_name(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise BadResult(f"The output {name!r} was refused: its name leads out of its destination.")
    return path


def unpack(stream: IO[bytes], directory: Path, wanted: Collection[PurePosixPath]) -> None:
    """``directory`` is empty. The archive may hold the ``wanted`` names, and what lies below them."""
    with tarfile.open(fileobj=stream, mode="r|", bufsize=64 * 1024, encoding="utf-8") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # it would grow with the number of files
            name = checked_name(member.name)
            if not any(each in wanted for each in (name, *name.parents)):
                raise BadResult(f"The output {member.name!r} was refused: it was not asked for.")
            path = directory / local_path(str(name))
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.isdir():
                path.mkdir(exist_ok=True)
            elif member.isreg() and (content := archive.extractfile(member)):
                _write(path, content, member.mode)
            elif member.islnk() and (original := directory / checked_name(local_path(member.linkname))).is_file():
                with original.open("rb") as content:
                    _write(path, content, member.mode)
            else:
                raise BadResult(f"The output {member.name!r} was refused: it is neither a file nor a directory.")


def _write(path: Path, content: IO[bytes], mode: int) -> None:
    permissions = mode & 0o777 | 0o600
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as file:
        shutil.copyfileobj(content, file, CHUNK_BYTES)
        file.flush()
        os.fsync(file.fileno())


def publish(complete: Path, destination: Path, name: str = "") -> None:
    """Rename to ``name`` in ``destination``. A directory that exists is added to, and no link in it is followed."""
    target = destination
    for part in PurePosixPath(name).parts:
        _refuse_link(target)
        target.mkdir(exist_ok=True)
        target /= part
    if complete.is_dir():
        _refuse_link(target)
        if target.is_dir():
            for child in os.listdir(complete):
                publish(complete / child, target, child)
            return
    complete.replace(target)


def _refuse_link(path: Path) -> None:
    if path.is_symlink():
        raise BadResult(f"An output was refused: {path} is a link, which may lead out of its destination.")
