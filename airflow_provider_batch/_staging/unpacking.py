"""
Putting what a cluster sends onto the worker's disk, without trusting it.

An archive is unpacked into a new directory, in which nothing but plain files and directories is ever made.
So no name can lead out of it.
"""

from __future__ import annotations

import os
import shutil
import tarfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import IO

from airflow_provider_batch._model.errors import BadResult
from airflow_provider_batch._model.text import local_path
from airflow_provider_batch._transport.streaming import CHUNK_BYTES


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
