"""Finding our jobs without a handle: live ones in the queue, and finished ones by the notes in their directories."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_provider_batch._admin import inventory
from airflow_provider_batch._model import job_directory, key
from airflow_provider_batch._model.errors import InvalidInput, Outage, Unreadable
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.status import State
from airflow_provider_batch._model.stored import reading
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.job_files import safe_name
from airflow_provider_batch._transport import files

# Arguments: work_dir, a glob of directories in it, and the names of the notes and the replacement record.
# Stdin: a pattern that the notes must match, and one that they must not. Builtins only, as there may be very many.
_READ_NOTES = r"""
IFS= read -r wanted; IFS= read -r unwanted; cd -- "$1" || exit; shopt -s nullglob
for notes in $2/$3; do
    line=; IFS= read -r line <"$notes"
    [[ $line =~ $wanted && $line != *"$unwanted"* ]] || continue
    if [ -e "${notes%"$3"}$4" ]; then echo -n "1 "; else echo -n "0 "; fi
    printf '%s\n' "$line"
done
true
"""


@dataclass(frozen=True)
class Scope:
    """The deployment, one DAG run of it, or one task of that."""

    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None

    def __post_init__(self) -> None:
        if (self.dag_id is None) != (self.run_id is None) or (self.task_id is not None and self.dag_id is None):
            raise InvalidInput("Jobs are found by dag_id and run_id together, with or without task_id.")

    def key_prefix(self, deployment: str | None) -> str:
        if self.dag_id is None or self.run_id is None:
            return key.deployment_prefix(deployment)
        if self.task_id is None:
            return key.run_prefix(deployment, self.dag_id, self.run_id)
        return key.task_prefix(deployment, self.dag_id, self.run_id, self.task_id)

    @property
    def glob(self) -> str:
        """Covers the scope's job directories, and perhaps a few more."""
        if self.dag_id and self.run_id:
            return f"jobs/{safe_name(self.dag_id)}/{safe_name(self.run_id)}/*/*"
        return inventory.JOBS


@dataclass(frozen=True)
class _Noted:
    handle: JobHandle
    verdict: str | None
    is_replaced: bool


def is_of_a_tree(handle: JobHandle) -> bool:
    return job_directory.is_in_a_tree(handle.directory)


async def live(site: Site, scope: Scope) -> list[JobHandle]:
    """Submissions with unfinished jobs, oldest first."""
    found = await site.scheduler.find(scope.key_prefix(site.settings.deployment))
    if not found:
        return []
    if any(handle.directory is None for handle in found):
        listed = await inventory.directories(site, scope.glob, inventory.TREE_JOBS)
        by_token = {inventory.token_in(path): path for path in listed}
        found = [replace(each, directory=by_token.get(key.token_of(each.key or ":"))) for each in found]
    notes = await site.read(
        [files.Slice(f"{each.directory}/{job_directory.WATCH}", 0, job_directory.MAX_BYTES) for each in found]
    )
    handles: list[JobHandle] = []
    unrecorded: list[JobHandle] = []
    for handle, content in zip(found, notes, strict=True):
        noted = _parse(content.data) if content and not is_of_a_tree(handle) else None
        if noted is None or noted.handle.key != handle.key:
            if content is None and handle.directory and not is_of_a_tree(handle):  # a tree's record is its journal
                unrecorded.append(handle)
            handles.append(handle)
        elif set(handle.members) & set(noted.handle.members):  # else a copy left by a lost reply, which must not run
            handles.append(noted.handle)
    # Notes are written before the release. A held job without them is not yet recorded, so nobody may release it.
    shown = (await site.scheduler.query(unrecorded)).statuses if unrecorded else []
    held = {
        handle
        for handle, statuses in zip(unrecorded, shown, strict=True)
        if any(status.state is State.HELD for status in statuses.values())
    }
    return [handle for handle in handles if handle not in held]


async def failed(site: Site, scope: Scope) -> list[JobHandle]:
    """Submissions that ended without success and that nothing has replaced, oldest first."""
    prefix = scope.key_prefix(site.settings.deployment)
    noted = await _search(site, scope, f'"key": "{prefix}', unwanted=f'"verdict": "{Verdict.SUCCESS}"')
    latest = [each for each in noted if not each.is_replaced and (each.handle.key or "").startswith(prefix)]
    unjudged = [each.handle for each in latest if each.verdict is None]
    handles = [each.handle for each in latest if each.verdict in (Verdict.CONTINUE, Verdict.RETRY, Verdict.FAIL)]
    for handle, statuses in zip(unjudged, await control.statuses(site, unjudged), strict=True):
        states = {status.state for status in statuses}
        if all(state.is_final for state in states) and states != {State.SUCCEEDED}:
            handles.append(handle)
    return sorted(handles, key=lambda handle: handle.submitted_at or 0)


async def by_id(site: Site, bare: Sequence[JobHandle]) -> list[list[JobHandle]]:
    """For each bare id, the submissions of this deployment that have had it. Ids get reused."""
    if not bare:
        return []
    ids = [control.submission_id(handle.job_id) for handle in bare]
    prefix = key.deployment_prefix(site.settings.deployment)
    known = defaultdict(list)
    for each in await _search(site, Scope(), f'"job_id": "({"|".join(set(ids))})"'):
        if (each.handle.key or "").startswith(prefix):
            known[each.handle.job_id].append(each.handle)
    return [
        [each for each in known[job_id] if handle.job_id in (each.job_id, *each.members)]
        for handle, job_id in zip(bare, ids, strict=True)
    ]


async def _search(site: Site, scope: Scope, wanted: str, unwanted: str = "\t") -> list[_Noted]:
    work_dir = (await site.paths()).work_dir
    arguments = (work_dir, scope.glob, job_directory.WATCH, job_directory.REPLACEMENT)
    patterns = f"{wanted}\n{unwanted}\n".encode()
    answer = await files.shell(site.transport, _READ_NOTES, *arguments, stdin=patterns, timeout=inventory.WALK_SECONDS)
    if answer.returncode:
        raise Outage(f"Could not search {work_dir} on {site.transport.host}: {answer.err[-500:]}")
    lines = answer.stdout.splitlines()
    found = await asyncio.to_thread(lambda: [_parse(line[2:], line.startswith(b"1")) for line in lines])
    return [each for each in found if each and each.handle.scheduler == site.settings.conn_type]


def _parse(notes: bytes, is_replaced: bool = False) -> _Noted | None:
    with contextlib.suppress(Unreadable), reading(job_directory.WATCH):  # caught half written
        stored = json.loads(notes)
        return _Noted(JobHandle.from_site(stored["handle"]), stored.get("verdict"), is_replaced)
    return None
