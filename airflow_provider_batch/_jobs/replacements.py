"""
What comes after a finished submission: a job that ``resubmit`` made, or its task's next attempt.

Each claims the one replacement record in the old job's directory, so only one of them happens.
"""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, replace

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.status import JobStatus
from airflow_provider_batch._model.stored import check_version, reading
from airflow_provider_batch._site import control
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files

_MAX_BYTES = 4 * 1024**2
# `ln` is exclusive on every shared file system, but NFS may misreport it, so the record is read back.
_CLAIM = r"""
cat >"$1.$2" && ln -- "$1.$2" "$1" 2>/dev/null
rm -f -- "$1.$2"
cat -- "$1"
"""


@dataclass(frozen=True)
class Replacement:
    """``handle`` is None when the task has gone on to a new attempt."""

    handle: JobHandle | None
    is_released: bool = False

    @classmethod
    def parse(cls, data: bytes, *, is_released: bool = False) -> Replacement:
        with reading(f"The job's file {job_directory.REPLACEMENT}"):
            check_version(stored := json.loads(data), job_directory.VERSION, "a job directory")
            return cls(JobHandle.from_site(stored["handle"]) if stored["handle"] else None, is_released)


async def read(site: Site, handle: JobHandle) -> Replacement | None:
    if handle.directory is None:
        return None
    names = (job_directory.REPLACEMENT, job_directory.REPLACEMENT_RELEASED)
    record, mark = await site.read([files.Slice(f"{handle.directory}/{name}", 0, _MAX_BYTES) for name in names])
    return Replacement.parse(record.data, is_released=mark is not None) if record else None


async def claim(site: Site, old: JobHandle, new: JobHandle | None) -> Replacement | None:
    """Return the record that stands, which may be someone else's. None if the directory takes no record."""
    record = json.dumps({"version": job_directory.VERSION, "handle": new and new.to_json()}).encode()
    path = f"{old.directory}/{job_directory.REPLACEMENT}"
    answer = await files.shell(site.transport, _CLAIM, path, secrets.token_hex(8), stdin=record)
    return None if answer.returncode else Replacement.parse(answer.stdout)


async def mark_released(site: Site, old: JobHandle) -> None:
    await site.write({f"{old.directory}/{job_directory.REPLACEMENT_RELEASED}": b""})


async def next_after(site: Site, old: JobHandle, log: Log, *, may_release: bool = True) -> JobHandle | None:
    """The job that replaced this one. It is released here if whoever recorded it did not get that far."""
    replacement = await read(site, old)
    if replacement is None or replacement.handle is None:
        return None
    if may_release and not replacement.is_released and not replacement.handle.user_hold:
        await control.release_recorded(site, replacement.handle, log, is_fresh=False)
        await mark_released(site, old)
    return replacement.handle


async def with_replacements(site: Site, handle: JobHandle) -> list[JobHandle]:
    """The submission, and each that replaced the one before."""
    line = [handle]
    while (replacement := await read(site, line[-1])) and replacement.handle:
        line.append(replacement.handle)
    return line


async def forbid_replacing(site: Site, handle: JobHandle) -> list[JobHandle]:
    """Let nobody resubmit this job any more, and return the jobs that have replaced it so far."""
    line = [handle]
    while line[-1].directory and (replacement := await claim(site, line[-1], None)) and replacement.handle:
        line.append(replacement.handle)
    return line[1:]


def is_of(handle: JobHandle, status: JobStatus) -> bool:
    """Whether a status that ``watch`` gave is of this submission, and not of a later one."""
    return not (handle.directory and status.directory) or f"{status.directory}/".startswith(f"{handle.directory}/")


async def result_directories(site: Site, handle: JobHandle, status: JobStatus) -> list[str | None]:
    """For each member, the directory of its last job, up to the submission that ``status`` is of."""
    directories: dict[int, str | None] = {}
    for each in [handle] if is_of(handle, status) else await with_replacements(site, handle):
        directories |= {index_of(member): each.directory_of(member) for member in each.members}
        if is_of(each, status):
            return list(directories.values())
    raise Outage(f"Job {handle.job_id} was resubmitted, but the record of that is not visible in {handle.directory}")


def standing_for(handle: JobHandle, status: JobStatus) -> JobStatus:
    """One job's status under the name of its whole submission. That of a resubmitted job keeps its own name."""
    if not is_of(handle, status):
        return status
    return replace(status, job_id=control.name_of(handle), directory=handle.directory or status.directory)
