"""
What comes after a finished submission: a job that ``resubmit`` made, or its task's next attempt.

Each claims the one replacement record in the old job's directory, so only one of them happens.
"""

from __future__ import annotations

import contextlib
import json
import secrets
from dataclasses import dataclass, replace

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import NotThere, Unreadable
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import attempt_of, owner_prefix_of
from airflow_provider_batch._model.status import JobStatus
from airflow_provider_batch._model.stored import check_version, reading
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files

_MAX_BYTES = 4 * MIB
_CLAIM = files.CLAIM + r"""cd -- "${1%/*}" || exit; claim "${1##*/}" "$2" "$3"; cat -- "$1" """


@dataclass(frozen=True)
class Replacement:
    """``handle`` is None when the task has gone on to a new attempt."""

    handle: JobHandle | None
    is_released: bool = False

    @classmethod
    def parse(cls, data: bytes, directory: str | None = ".", *, is_released: bool = False) -> Replacement:
        with reading(f"{directory}/{job_directory.REPLACEMENT}"):
            check_version(stored := json.loads(data), job_directory.VERSION, "a job directory")
            return cls(JobHandle.from_site(stored["handle"]) if stored["handle"] else None, is_released)


async def read(site: Site, handle: JobHandle) -> Replacement | None:
    if handle.directory is None:
        return None
    names = (job_directory.REPLACEMENT, job_directory.REPLACEMENT_RELEASED)
    record, mark = await site.read([files.Slice(f"{handle.directory}/{name}", 0, _MAX_BYTES) for name in names])
    if not (record or mark):
        return None
    return Replacement.parse(record.data if record else b"", handle.directory, is_released=mark is not None)


async def claim(site: Site, old: JobHandle, new: JobHandle | None) -> Replacement | None:
    """Return the record that stands, which may be someone else's. None if the directory takes no record."""
    record = json.dumps({"version": job_directory.VERSION, "handle": new and new.to_json()}).encode()
    path = f"{old.directory}/{job_directory.REPLACEMENT}"
    answer = await files.shell(site.transport, _CLAIM, path, secrets.token_hex(8), str(len(record)), stdin=record)
    return None if answer.returncode else Replacement.parse(answer.stdout, old.directory)


async def with_replacements(site: Site, handle: JobHandle, *, is_last: bool = False) -> list[JobHandle]:
    """The submission, and each that replaced the one before. With ``is_last``, nobody can add another."""
    line = [handle]
    while line[-1].directory:
        replacement = await read(site, line[-1]) or (await claim(site, line[-1], None) if is_last else None)
        if not (replacement and replacement.handle):
            break
        if replacement.handle.directory in (each.directory for each in line):
            raise Unreadable(f"{line[-1].directory}/{job_directory.REPLACEMENT} is damaged: it names an earlier job.")
        line.append(replacement.handle)
    return line


async def all_traces(site: Site, handle: JobHandle, *, is_last: bool = False) -> tuple[list[JobHandle], list[str]]:
    """For stopping: ``with_replacements``, and in case a record is lost, the start of the keys that it could name."""
    line = [handle]
    with contextlib.suppress(Unreadable):
        line = await with_replacements(site, handle, is_last=is_last)
        if (await site.read([files.Slice(f"{line[-1].directory}/{job_directory.DESCRIPTION}")]))[0]:
            return line, []
    return line, [f"{owner_prefix_of(handle.key)}0:"] if handle.key and attempt_of(handle.key) else []


def is_of(handle: JobHandle, status: JobStatus) -> bool:
    """Whether a status that ``watch`` gave is of this submission, and not of a later one."""
    return not (handle.directory and status.directory) or f"{status.directory}/".startswith(f"{handle.directory}/")


async def result_directories(site: Site, handle: JobHandle, status: JobStatus) -> list[str | None]:
    """For each member, the directory of its last job, up to the submission that ``status`` is of."""
    directories: dict[int, str | None] = {}
    for each in [handle] if is_of(handle, status) else await with_replacements(site, handle):
        directories |= {each.index_of(member): each.directory_of(member) for member in each.members}
        if is_of(each, status):
            return list(directories.values())
    raise NotThere(f"Job {handle.job_id} was resubmitted, but the record of that is gone from {handle.directory}.")


def standing_for(handle: JobHandle, status: JobStatus) -> JobStatus:
    """One job's status under the name of its whole submission. That of a resubmitted job keeps its own name."""
    if not is_of(handle, status):
        return status
    return replace(status, job_id=control.name_of(handle), directory=handle.directory or status.directory)
