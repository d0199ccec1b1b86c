"""
What comes after a finished submission: a job that ``resubmit`` made, or its task's next attempt.

Each claims the one successor record in the old job's directory, so only one of them happens.
"""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.codec import check_version, reading
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.status import JobStatus
from airflow_provider_batch._supervision import control
from airflow_provider_batch._supervision.log import Log
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._transport import files

_MAX_BYTES = 4 * 1024**2
# `ln` is exclusive on every shared file system, but NFS may misreport it, so the record is read back.
_CLAIM = r"""
cat >"$1.$2" && ln -- "$1.$2" "$1" 2>/dev/null
rm -f -- "$1.$2"
cat -- "$1"
"""


@dataclass(frozen=True)
class Successor:
    """``handle`` is None when the task has gone on to a new attempt."""

    handle: JobHandle | None
    is_released: bool = False

    @classmethod
    def parse(cls, data: bytes, *, is_released: bool = False) -> Successor:
        with reading(f"The job's file {job_directory.SUCCESSOR}"):
            check_version(stored := json.loads(data), job_directory.VERSION, "a job directory")
            return cls(JobHandle.from_site(stored["handle"]) if stored["handle"] else None, is_released)


async def read(site: Site, handle: JobHandle) -> Successor | None:
    if handle.directory is None:
        return None
    names = (job_directory.SUCCESSOR, job_directory.SUCCESSOR_RELEASED)
    record, mark = await site.read([files.Slice(f"{handle.directory}/{name}", 0, _MAX_BYTES) for name in names])
    return Successor.parse(record.data, is_released=mark is not None) if record else None


async def claim(site: Site, old: JobHandle, new: JobHandle | None) -> Successor | None:
    """Return the record that stands, which may be someone else's. None if the directory takes no record."""
    record = json.dumps({"version": job_directory.VERSION, "handle": new and new.to_json()}).encode()
    path = f"{old.directory}/{job_directory.SUCCESSOR}"
    answer = await files.shell(site.transport, _CLAIM, path, secrets.token_hex(8), stdin=record)
    return None if answer.returncode else Successor.parse(answer.stdout)


async def mark_released(site: Site, old: JobHandle) -> None:
    await site.write({f"{old.directory}/{job_directory.SUCCESSOR_RELEASED}": b""})


async def next_after(site: Site, old: JobHandle, log: Log, *, may_release: bool = True) -> JobHandle | None:
    """The job that replaced this one. It is released here if whoever recorded it did not get that far."""
    successor = await read(site, old)
    if successor is None or successor.handle is None:
        return None
    if may_release and not successor.is_released and not successor.handle.user_hold:
        await control.release_recorded(site, successor.handle, log, is_fresh=False)
        await mark_released(site, old)
    return successor.handle


async def line_of(site: Site, handle: JobHandle) -> list[JobHandle]:
    """The submission, and each that replaced the one before."""
    line = [handle]
    while (successor := await read(site, line[-1])) and successor.handle:
        line.append(successor.handle)
    return line


async def close_line(site: Site, handle: JobHandle) -> list[JobHandle]:
    """Let nobody resubmit this job any more, and return the jobs that have replaced it so far."""
    line = [handle]
    while line[-1].directory and (successor := await claim(site, line[-1], None)) and successor.handle:
        line.append(successor.handle)
    return line[1:]


def is_of(handle: JobHandle, status: JobStatus) -> bool:
    """Whether a status that ``watch`` gave is of this submission, and not of a later one."""
    return not (handle.directory and status.directory) or f"{status.directory}/".startswith(f"{handle.directory}/")


async def result_directories(site: Site, handle: JobHandle, status: JobStatus) -> list[str | None]:
    """For each member, the directory of its last job, up to the submission that ``status`` is of."""
    directories: dict[int, str | None] = {}
    for each in [handle] if is_of(handle, status) else await line_of(site, handle):
        directories |= {index_of(member): each.directory_of(member) for member in each.members}
        if is_of(each, status):
            return list(directories.values())
    raise Outage(f"Job {handle.job_id} was resubmitted, but the record of that is not visible in {handle.directory}")
