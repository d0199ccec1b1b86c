"""Which of Slurm's records belong to a handle. An id proves nothing, because Slurm reuses ids. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import KEY_PATTERN
from airflow_provider_batch._model.status import NO_USAGE
from airflow_provider_batch._schedulers.slurm.notation import base_id, escape_path, unfold
from airflow_provider_batch._schedulers.slurm.states import REVOKED, Record

# How far Slurm's submit time may lie from ours: clocks differ, and a busy controller answers late.
_EARLY, _LATE = 30, 120
_STARTS_AGAIN = ("REQUEUED", "NODE_FAIL", "PREEMPTED", "RESIZING")

Index = Mapping[str, list[Record]]


def index(records: Iterable[Record]) -> Index:
    by_id = defaultdict(list)
    for record in records:
        for job_id in {base_id(record.job_id), record.raw_id}:
            by_id[job_id].append(record)
    return by_id


def foreign_ids(handles: Iterable[JobHandle]) -> set[str]:
    """The base ids that came with no key, and so may be another user's."""
    return {base_id(handle.job_id) for handle in handles if handle.key is None}


def key_of(record: Record) -> str | None:
    """Whoever owns a job can rewrite its comment and its name, but not its command."""
    keys = next(filter(None, map(KEY_PATTERN.findall, (record.command, record.comment, record.submit_line))), None)
    return str(keys[-1]) if keys else None


def in_queue(handle: JobHandle, queue: Index) -> dict[str, Record]:
    """All jobs of the handle's submission that the queue shows, by id."""
    records = [record for record in queue.get(base_id(handle.job_id), ()) if _is_tagged(record, handle)]
    records.sort(key=lambda record: record.state_name != REVOKED)  # the cluster that runs the job has the last word
    return {job_id: record for record in records for job_id in unfold(record.job_id)}


def in_accounting(handle: JobHandle, accounts: Index) -> dict[str, Record]:
    """The latest record of each job of the handle's submission. Every requeue adds one, with a new submit time."""
    records = sorted(
        (each for each in accounts.get(base_id(handle.job_id), ()) if each.state_name != REVOKED), key=_age
    )
    if handle.key is None and handle.submitted_at is None:
        records = _newest_submission(records)
    latest: dict[str, Record] = {}
    for record in records:
        is_ours = _is_tagged(record, handle)
        is_anonymous = not is_ours and key_of(record) is None and not record.submit_line
        for job_id in unfold(record.job_id):
            if is_ours or (is_anonymous and _fits_in_time(record, handle, latest.get(job_id))):
                latest[job_id] = _after(latest.get(job_id), record)
    return latest


def submissions(
    handles: Iterable[JobHandle], records: Iterable[Record], find: Callable[[JobHandle, Index], dict[str, Record]]
) -> Iterator[Mapping[str, Record]]:
    """What ``find`` gives for each handle. Each element of an array may have its own, and they share one search."""
    by_id = index(records)
    found: dict[object, dict[str, Record]] = {}
    for handle in handles:
        submission = base_id(handle.job_id), handle.key, handle.directory, handle.submitted_at
        if submission not in found:
            found[submission] = find(handle, by_id)
        yield found[submission]


def selected(handle: JobHandle, jobs: Mapping[str, Record]) -> dict[str, Record]:
    """Those of a submission's jobs that the handle asks about."""
    members = handle.members or (jobs if handle.job_id.isdecimal() else [handle.job_id])
    return {member: jobs[member] for member in members if member in jobs}


def _is_tagged(record: Record, handle: JobHandle) -> bool:
    if handle.key is None or any(handle.key in mark for mark in (record.command, record.comment, record.submit_line)):
        return True
    # Accounting may have none of those. No other job writes into this one's directory.
    directory = handle.directory
    return bool(directory and key_of(record) is None and record.stdout.startswith(f"{escape_path(directory)}/"))


def _after(earlier: Record | None, record: Record) -> Record:
    """With what its earlier starts used, and their count, which the sacct of older releases lacks."""
    if earlier is None or (used := earlier.usage) == NO_USAGE:
        return record
    restarts = earlier.restarts + (earlier.state_name in _STARTS_AGAIN and earlier.state_name != "RESIZING")
    return replace(record, earlier=used, restarts=max(record.restarts, restarts))


def _fits_in_time(record: Record, handle: JobHandle, earlier: Record | None) -> bool:
    if earlier and (earlier.state_name in _STARTS_AGAIN or record.restarts > earlier.restarts):
        return True
    if handle.submitted_at is None or record.submitted is None:
        return False
    if earlier and earlier.submitted != record.submitted:
        return False
    return -_EARLY <= record.submitted - handle.submitted_at <= _LATE


def _age(record: Record) -> tuple[float, int, bool]:
    # An element's own record is newer than the one that it shared while it waited.
    return record.submitted or 0, record.restarts, "[" not in record.job_id


def _newest_submission(records: list[Record]) -> list[Record]:
    """Of all that ever had this id. A requeue also has a new submit time, but follows a record that says so."""
    first = 0.0
    previous: dict[str, Record] = {}
    for record in records:
        earlier = previous.get(record.job_id)
        if not record.restarts and not (earlier and earlier.state_name in _STARTS_AGAIN):
            first = record.submitted or 0
        previous[record.job_id] = record
    return [record for record in records if (record.submitted or 0) >= first]
