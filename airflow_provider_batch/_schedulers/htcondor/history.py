"""Final statuses of jobs that have left one schedd's queue."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from airflow_provider_batch._model.dag import is_dag
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._model.submission import MAX_JOBS_PER_SUBMISSION
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._schedulers.htcondor import ads, constraints, events, handles
from airflow_provider_batch._schedulers.htcondor.client import Client
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.base import Transport


async def newest(client: Client, schedd: str | None) -> str | None:
    """The id of the last job to have left. Times cannot bound a scan: jobs enter history late, with old ones."""
    found = await client.history(schedd, "ClusterId > 0", ("ClusterId", "ProcId"), limit=1, since=None)
    return ads.job_id(found[0]) if found else None


async def final_statuses(client: Client, schedd: str | None, asked: Sequence[JobHandle]) -> list[dict[str, JobStatus]]:
    members = {member for handle in asked for member in handle.members or (handle.job_id,)}
    # The scan can end at the last match only if nothing else matches.
    exact = constraints.exactly(members) if all("." in member for member in members) else None
    constraint = f"({exact or constraints.in_clusters(constraints.clusters_of(asked))})"
    if all(handle.key for handle in asked):
        constraint += f" && {constraints.for_handles(asked)}"
    if any(is_dag(handle) and not handle.members for handle in asked):  # its nodes' ids are not known
        constraint = constraints.for_handles(asked)
    limit = len(members) if exact else MAX_JOBS_PER_SUBMISSION
    found = await client.history(schedd, constraint, ads.STATUS, limit=limit, since=_bound(asked))
    statuses = await asyncio.to_thread(lambda: handles.statuses([*filter(ads.is_finished, found)], asked, None, {}))
    stopped = [
        (handle, known)
        for handle, known in zip(asked, statuses, strict=True)
        if handles.FACTORY in handle.native and len(known) < len(handle.members)
    ]
    if stopped:
        await _add_never_made(client, schedd, stopped)
    return statuses


async def add_from_events(
    transport: Transport, asked: Sequence[JobHandle], statuses: Sequence[dict[str, JobStatus]]
) -> None:
    """For the jobs that history does not know. The last event of each counts: it may have been held after its end."""
    lacking = [
        (handle, known)
        for handle, known in zip(asked, statuses, strict=True)
        if handles.EVENTS in handle.native and any(member not in known for member in handle.members)
    ]
    paths = [events.path_of(handle.directory, handle.key) for handle, _ in lacking]
    contents = await files.read(transport, [files.Slice(path, -events.LONGEST, events.LONGEST) for path in paths])

    def add() -> None:
        for (handle, known), content in zip(lacking, contents, strict=True):
            last = {ads.job_id(ad): ad for ad in events.final_ads(to_text(content.data) if content else "")}
            for member in last.keys() & set(handle.members) - known.keys():
                ad = {**last[member], ads.SUCCESS_CODE: int(handle.native[handles.EVENTS])}
                status = ads.status_of(ad, 0, handle.directory)
                note = "history has no record of it, so this is by its event log"
                known[member] = replace(status, reason="; ".join(filter(None, (status.reason, note))))

    await asyncio.to_thread(add)


def _bound(asked: Sequence[JobHandle]) -> str | None:
    if any(handle.key is None for handle in asked):
        return None
    return min(asked, key=lambda handle: int(handle.job_id)).native.get(handles.HISTORY_BOUND)


async def _add_never_made(
    client: Client, schedd: str | None, stopped: Sequence[tuple[JobHandle, dict[str, JobStatus]]]
) -> None:
    """The jobs that a removed factory had yet to make leave no record, but each record says how far it had got."""
    asked = [handle for handle, _ in stopped]
    constraint = constraints.for_handles(asked)
    attributes = (*ads.IDENTITY, *ads.FACTORY, "RemoveReason", "QDate", "EnteredCurrentStatus")
    alive = {ad["ClusterId"] for ad in (await client.query(schedd, constraint, attributes, factories=True)).ads}
    limit = 1 if len(constraints.clusters_of(asked)) == 1 else MAX_JOBS_PER_SUBMISSION
    found = await client.history(schedd, constraint, attributes, limit=limit, since=_bound(asked))

    def add() -> None:
        last = {ad["ClusterId"]: ad for ad in reversed(found) if ad["ClusterId"] not in alive}
        for handle, known in stopped:
            for member in handle.members:
                ad = last.get(constraints.cluster_of(member))
                if ad and member not in known and index_of(member) >= ad.get("JobMaterializeNextProcId", float("inf")):
                    known[member] = JobStatus(
                        member,
                        State.CANCELLED,
                        Cause.REMOVED,
                        reason=ad.get("RemoveReason", "its cluster was removed"),
                        native_state="Removed",
                        submitted_at=ad.get("QDate"),
                        since=ad.get("EnteredCurrentStatus"),
                        directory=handle.directory_of(member),
                    )

    await asyncio.to_thread(add)
