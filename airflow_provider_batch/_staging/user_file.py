"""Reading a user's sbatch script, submit file or DAG file."""

from __future__ import annotations

import asyncio
import re
from typing import NamedTuple

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.text import local_path
from airflow_provider_batch._model.units import MIB, format_size
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Slice

MAX_FILE_BYTES = 32 * MIB


class UserFile(NamedTuple):
    path: str
    text: str


async def read(site: Site, spec: JobSpec) -> UserFile | None:
    """None for a command."""
    if spec.remote_file:
        paths = await site.paths()
        path = paths.resolve(spec.remote_file, paths.resolve(spec.cwd) if spec.cwd else None)
        return UserFile(path, await read_remote(site, path, spec.kind))
    return UserFile(spec.local_file, await read_local(spec.local_file, spec.kind)) if spec.local_file else None


async def read_remote(site: Site, path: str, argument: str) -> str:
    [content] = await site.read([Slice(path, 0, MAX_FILE_BYTES + 1)])
    if content is None:
        raise InvalidInput(
            f"{argument} {path} is not a readable file on {site.transport.host}. "
            f"For a file that lies beside the DAG, use local_{argument}."
        )
    return clean(content.data, path)


async def read_local(path: str, argument: str) -> str:
    def read() -> bytes:
        with open(local_path(path), "rb") as file:
            return file.read(MAX_FILE_BYTES + 1)

    try:
        return clean(await asyncio.to_thread(read), path)
    except OSError as error:
        raise InvalidInput(f"local_{argument} {path} cannot be read on the worker: {error.strerror}.") from None


def clean(data: bytes, path: str) -> str:
    """The text without what Windows editors add. Bytes that are not UTF-8 pass through unchanged."""
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(f"{path} is larger than the limit of {format_size(MAX_FILE_BYTES)}.")
    text = re.sub(r"\r+\n", "\n", data.decode("utf-8-sig", errors="surrogateescape"))
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InvalidInput(f"{path}, line {line}: there is a NUL byte. Save the file as UTF-8 text, not as UTF-16.")
    if not text.strip():
        raise InvalidInput(f"{path} is empty.")
    if "\r" in text.rstrip() and "\n" not in text.rstrip():
        raise InvalidInput(f"{path}, line 1: lines end in a carriage return alone. Save it with LF or CRLF line ends.")
    return text if text.endswith("\n") else text.rstrip("\r") + "\n"
