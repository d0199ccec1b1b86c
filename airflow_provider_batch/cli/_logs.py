"""``airflow batch logs``."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from airflow_provider_batch._admin import inventory
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._jobs.notes import WatchNotes
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Slice
from airflow_provider_batch.cli._terminal import Commentary, command, note

MAX_JOBS = 100
_CHUNK_BYTES = MIB


@command
def logs(args: Namespace) -> bool:
    run_on_site(args.conn_id, lambda site: _show(site, args.job_id, args.tail, follow=args.follow))
    return True


async def _show(site: Site, job_id: str, tail: int | None, *, follow: bool) -> None:
    handle = control.handle_of(site, job_id)
    [statuses] = await control.statuses(site, [handle])
    if len(statuses) > MAX_JOBS:
        raise InvalidInput(f"{job_id} names {len(statuses)} jobs. Name one of them, such as {statuses[0].job_id}.")
    remembered: list[JobStatus] = []
    if not any(status.stdout or status.stderr for status in statuses):
        if all(status.state.is_final for status in statuses):
            statuses = await _remembered(site, job_id, statuses)
        else:  # not every scheduler knows where a job writes
            with contextlib.suppress(InvalidInput):
                remembered = await _remembered(site, job_id, statuses)
    copier = _Copier(site, tail)
    await copier.copy(remembered or statuses)
    while follow and not all(status.state.is_final for status in statuses):
        await asyncio.sleep(site.settings.poll_interval)
        [statuses] = await site.retry_outages(lambda: control.statuses(site, [handle]), Commentary())
        await site.retry_outages(partial(copier.copy, remembered or statuses), Commentary())
    if not copier.has_found_a_file:
        paths = " or ".join(dict.fromkeys(filter(None, (statuses[0].stdout, statuses[0].stderr))))
        if statuses[0].state.is_final:
            raise InvalidInput(f"Job {job_id} has left no output in {paths} on {site.transport.host}.")
        note(f"Job {job_id} is {statuses[0].state}, and has no output yet.")


async def _remembered(site: Site, job_id: str, told: Sequence[JobStatus]) -> list[JobStatus]:
    """Accounting may keep no paths, or be missing. Then our own notes in the job's directory have them."""
    handles = await inventory.handles_in(site, await inventory.directories(site, inventory.JOBS))
    named = [each for each in handles if job_id in (each.job_id, *each.members)]
    if not (named := [each for each in named if each.scheduler == site.settings.conn_type]):
        known = "is unknown" if all(each.state is State.LOST for each in told) else "names no output file"
        raise InvalidInput(f"Job {job_id} {known} on connection {site.settings.conn_id!r}.")
    handle = max(named, key=lambda each: each.submitted_at or 0)  # ids get reused
    noted = (await WatchNotes.load(site, handle, Commentary())).status
    statuses = []
    for member in [job_id] if job_id in handle.members else handle.members[:MAX_JOBS]:
        status, directory = JobStatus(member, State.LOST), handle.directory_of(member)
        if noted and noted.job_id == member:
            statuses.append(replace(status, stdout=noted.stdout, stderr=noted.stderr))
        else:
            stdout, stderr = (f"{directory}/{name}" for name in (job_directory.STDOUT, job_directory.STDERR))
            statuses.append(replace(status, stdout=stdout, stderr=stderr))
    return statuses


class _Copier:
    """Copies what is new in jobs' files to our own stdout and stderr, byte for byte."""

    def __init__(self, site: Site, tail: int | None) -> None:
        self._site, self._tail = site, tail
        self._offsets: dict[str, int] = {}
        self._last_path: str | None = None
        self.has_found_a_file = False

    async def copy(self, statuses: Sequence[JobStatus]) -> None:
        streams = {each.stdout: sys.stdout for each in statuses if each.stdout}
        streams |= {each.stderr: sys.stderr for each in statuses if each.stderr and each.stderr not in streams}
        for path, found in zip(streams, await self._site.read([Slice(path) for path in streams]), strict=True):
            if found is None:
                continue
            self.has_found_a_file = True
            if path not in self._offsets:
                self._offsets[path] = await self._start_of_tail(path, found.size)
            elif found.size < self._offsets[path]:  # a restart has emptied the file
                self._offsets[path] = 0
            while self._offsets[path] < found.size and (data := await self._read(path, self._offsets[path])):
                if len(statuses) > 1 and path != self._last_path:
                    print(f"==> {path} <==", file=streams[path], flush=True)
                streams[path].buffer.write(data)
                streams[path].buffer.flush()
                self._offsets[path], self._last_path = self._offsets[path] + len(data), path
        self._tail = None  # a file that appears later is new from its start

    async def _start_of_tail(self, path: str, size: int) -> int:
        if not (lines := self._tail):
            return 0 if lines is None else size
        end = size - 1  # a final newline begins no line
        while end > 0:
            start = max(0, end - _CHUNK_BYTES)
            before, *after = (await self._read(path, start, end - start)).rsplit(b"\n", lines)
            if len(after) == lines:
                return start + len(before) + 1
            end, lines = start, lines - len(after)
        return 0

    async def _read(self, path: str, start: int, length: int = _CHUNK_BYTES) -> bytes:
        [content] = await self._site.read([Slice(path, start, length)])
        return content.data if content else b""
