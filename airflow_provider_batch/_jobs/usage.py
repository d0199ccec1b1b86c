"""
Puts ended attempts on the usage record.

Callers do so before they let go of a job, so that a crash can only repeat a line. Nothing here raises.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from airflow_provider_batch._model import job_directory, usage_record
from airflow_provider_batch._model.dag import dagman_of, is_dag
from airflow_provider_batch._model.errors import Outage, Unreadable
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, deployment_of, is_key_of, token_of
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._model.stored import decode, reading
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._model.usage_record import DAY_SECONDS, Ending, Heading, Role
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.time_limit import within

_PATIENCE_SECONDS = 20
_OWNER_WITHIN_BYTES = 8192  # a job's description has its owner before its spec
_TASK_OF_A_TREE = re.compile(r"\.(?:start|wave_\d+|finish)$")

# Arguments: work_dir, the day's directory, and the size of stdin. NFS cannot append from two machines at once, so each
# running kernel has a file of its own. There, one `write` is whole, and `dd` makes just one.
_APPEND = r"""
export LC_ALL=C; boot=; { read -r boot </proc/sys/kernel/random/boot_id; } 2>/dev/null
cd -- "$1" && { [ -d "$2" ] || mkdir -p -- "$2"; } || exit
dd ibs=65536 obs="$3" >>"$2/${HOSTNAME//[!A-Za-z0-9.-]/_}-${boot:0:8}-$UID"
"""

_log = logging.getLogger(__name__)


class Used(NamedTuple):
    """
    One ended attempt. With no ``verdict``, nobody has judged it.

    :param name: for an item, what tells it from all others of its pilot
    """

    handle: JobHandle
    status: JobStatus
    verdict: Verdict | None
    role: Role = Role.JOB
    name: str = ""


async def record(site: Site, attempts: Sequence[Used], log: Log, owner: Owner | None = None) -> None:
    """Without ``owner``, the jobs' directories tell whose they are. All who record together share one round trip."""
    if attempts := [each for each in attempts if each.handle.key]:
        await _at_best(_record(site, attempts, owner), log)


async def record_unwatched(
    site: Site, handles: Sequence[JobHandle], shown: Sequence[Mapping[str, JobStatus]] | None = None, log: Log = _log
) -> None:
    """For jobs that have ended, or were just cancelled, with no follower. ``shown`` is what the queue last said."""
    if any(handle.key for handle in handles):
        await _at_best(_record_unwatched(site, handles, shown), log)


async def _at_best(work: Awaitable[None], log: Log) -> None:
    try:
        await within(_PATIENCE_SECONDS, work)
    except Exception as error:
        log.warning("Some jobs may be missing from the usage record. %s", str(error) or "The site took too long.")


async def _record_unwatched(
    site: Site, handles: Sequence[JobHandle], shown: Sequence[Mapping[str, JobStatus]] | None
) -> None:
    whole = [handle.only(()) if is_dag(handle) else handle for handle in handles]  # with its nodes
    known = [dict(each) for each in shown or await site.together(_in_queue, whole)]
    outage = None
    unsure = [(each, statuses) for each, statuses in zip(whole, known, strict=True) if _needs_history(each, statuses)]
    try:
        for (_, statuses), past in zip(
            unsure, await site.together(histories, [each for each, _ in unsure]), strict=True
        ):
            statuses |= {job: _completed(each, statuses.get(job, each)) for job, each in past.items()}
    except Outage as error:
        outage = error
    # Of the jobs that only their key has led to, those that never ran are held copies, and no attempts.
    attempts = [
        Used(handle, status, None)
        for handle, statuses in zip(handles, known, strict=True)
        for status in statuses.values()
        if handle.key and (handle.marker or status.starts)
    ]
    await _record(site, attempts, None)
    if outage:
        raise outage


def _needs_history(handle: JobHandle, shown: Mapping[str, JobStatus]) -> bool:
    """It has the jobs that have left the queue, and the last figures of those that had started."""
    is_missing = not handle.members or not shown.keys() >= set(handle.members)
    return bool(handle.key) and (is_missing or any(each.starts for each in shown.values()))


def _completed(past: JobStatus, shown: JobStatus) -> JobStatus:
    return replace(past, usage=past.usage.over(shown.usage), requested=shown.requested.over(past.requested))


async def _in_queue(site: Site, handles: list[JobHandle]) -> Sequence[Mapping[str, JobStatus]]:
    return (await site.scheduler.query(handles)).statuses


async def histories(site: Site, handles: list[JobHandle]) -> Sequence[Mapping[str, JobStatus]]:
    return await site.scheduler.history(handles)


async def _record(site: Site, attempts: Sequence[Used], owner: Owner | None) -> None:
    handles = {str(each.handle.key): each.handle for each in attempts}
    if not handles:
        return
    described = dict.fromkeys(handles, (owner, False)) if owner else await _described(site, handles)
    marker = next((handle.marker for handle in handles.values() if handle.marker), None)
    work_dir = posixpath.dirname(marker) if marker else (await site.paths()).work_dir
    data = await asyncio.to_thread(_lines, attempts, described, time.time())
    await site.together(_append, [(work_dir, data)])


async def _described(site: Site, handles: Mapping[str, JobHandle]) -> dict[str, tuple[Owner, bool]]:
    """By key: whose the jobs are, and whether they are pilots."""
    wanted = ((job_directory.DESCRIPTION, _OWNER_WITHIN_BYTES), (job_directory.ITEM_COMMAND, 0))
    found = await site.read(
        [files.Slice(f"{each.directory}/{name}", 0, length) for each in handles.values() for name, length in wanted]
    )
    return {
        key: (owner_in(description, key), item_command is not None)
        for key, description, item_command in zip(handles, found[::2], found[1::2], strict=True)
    }


def owner_in(description: files.Content | None, key: str) -> Owner:
    """From the start of that file. A job can rewrite it, but not its key. Nobody, unless the two agree."""
    with contextlib.suppress(Unreadable), reading(job_directory.DESCRIPTION):
        text = to_text(description.data if description else b"").partition('"owner": ')[2]
        if is_key_of(key, owner := decode(Owner, json.JSONDecoder().raw_decode(text)[0])):
            return owner
    return Owner()


def _lines(attempts: Iterable[Used], described: Mapping[str, tuple[Owner, bool]], now: float) -> bytes:
    alike: dict[tuple[object, ...], list[Used]] = defaultdict(list)
    for each in attempts:
        status = each.status
        if not (is_dag(each.handle) and status.job_id == dagman_of(each.handle)):  # DAGMan itself takes no slot
            how = (each.verdict, each.role, status.state, status.cause, _end_of(status, now) // DAY_SECONDS)
            alike[each.handle.key, status.requested, status.allocated_cpus, how].append(each)
    lines: list[bytes] = []
    for group in alike.values():
        key, ended = str(group[0].handle.key), max(_end_of(each.status, now) for each in group)
        figures = [usage_record.figures(each.status.job_id + each.name, each.status.usage) for each in group]
        lines += usage_record.lines(ended, token_of(key), _heading(group[0], *described[key]), figures)
    return b"".join(lines)


def _end_of(status: JobStatus, now: float) -> int:
    return int(min(now, status.since) if status.since and status.state.is_final else now)


def _heading(used: Used, owner: Owner, is_pilot: bool) -> Heading:
    handle, status, asked = used.handle, used.status, used.status.requested
    cpus = status.total_cpus
    ranks = cpus // (asked.cpus or cpus)
    presumed = Verdict.SUCCESS if status.state is State.SUCCEEDED else Verdict.RETRY
    return Heading(
        deployment_of(str(handle.key)),
        handle.scheduler,
        owner.dag_id,
        _TASK_OF_A_TREE.sub("", owner.task_id) if job_directory.is_in_a_tree(handle.directory) else owner.task_id,
        Ending.of(status, used.verdict or presumed),
        Resources(
            cpus=asked.cpus,
            memory=asked.memory,
            gpus=asked.gpus or None,
            nodes=asked.nodes if (asked.nodes or 1) > 1 else None,
            walltime=asked.walltime,
            ntasks=ranks if ranks > 1 else None,
        ),
        cpus,
        Role.PILOT if is_pilot else used.role,
        is_provisional=used.verdict is None or status.state is State.LOST,
    )


async def _append(site: Site, requests: list[tuple[str, bytes]]) -> list[None]:
    day = f"{usage_record.DIRECTORY}/{time.strftime('%Y-%m-%d', time.gmtime(time.time()))}"
    for work_dir in dict.fromkeys(work_dir for work_dir, data in requests if data):
        # The first newline ends whatever a full disk has cut short.
        data = b"".join([b"\n", *(data for place, data in requests if place == work_dir)])
        answer = await files.shell(site.transport, _APPEND, work_dir, day, str(len(data)), stdin=data)
        if answer.returncode:
            raise files.failure(f"Could not write to {work_dir}/{day} on {site.transport.host}", answer)
    return [None] * len(requests)
