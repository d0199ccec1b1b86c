"""Which of our old job directories, trees and environments nothing needs any more. When in doubt, one is kept."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from airflow_provider_batch._admin import inventory, reused
from airflow_provider_batch._admin.inventory import TaskRecord, TaskRecords
from airflow_provider_batch._admin.referrers import Referrers
from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import KEY_PATTERN, Owner, deployment_prefix, owner_prefix_of, token_of
from airflow_provider_batch._model.status import State
from airflow_provider_batch._runtime.environment_builder import BUILDING
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import checkpoints
from airflow_provider_batch._staging.python import environments
from airflow_provider_batch._transport.files import Slice
from airflow_provider_batch._tree.journal import DEFINITION_FILE, Journal

_QUEUED = "a job is still in the queue"
_RESUMABLE = "a clear could resume it"
_NOT_SEEN_TO_END = "nothing shows that its job has ended"


@dataclass(frozen=True)
class Leftover:
    """
    :param is_referred_to: it is kept only because something points into it
    :param unsure: jobs that must be known to have ended before the directory may go
    :param fault: why its removal failed
    """

    directory: str
    owner: Owner
    age: timedelta
    kept_because: str | None = None
    is_referred_to: bool = False
    unsure: tuple[JobHandle, ...] = ()
    fault: str | None = None


async def clean(
    site: Site, records: TaskRecords, older_than: timedelta, *, dry_run: bool
) -> tuple[list[Leftover], reused.Sweep]:
    """Returns this deployment's directories, and the environments, that have not changed for so long."""

    async def old(places: list[str]) -> dict[str, timedelta]:
        return {place: age for place, age in (await inventory.ages(site, places)).items() if age >= older_than}

    jobs, trees = [await old(await inventory.directories(site, each)) for each in (inventory.JOBS, inventory.TREES)]
    found = await _judge_jobs(site, records, jobs, trees)
    found += await _judge_builds(site, await old(await inventory.directories(site, inventory.ENVIRONMENTS)))
    unneeded = {each.directory for each in found if not each.kept_because}

    # Only what stays in its own right spares others, or a chain of daily jobs would never go. Entries come last,
    # since a task may reuse one for as long as it is there.
    referrers = Referrers((await site.paths()).work_dir, unneeded)
    if unneeded:
        referrers.look_in_airflow(records)
        listed_anew = await inventory.directories(site, inventory.JOBS, inventory.TREES)
        await referrers.look_in_jobs(site, [place for place in listed_anew if place not in unneeded])
    sweep = await reused.sweep(site, older_than, referrers, dry_run=dry_run)

    spared = referrers.reasons
    faults = {} if dry_run else await inventory.remove(site, sorted(unneeded - spared.keys()), older_than)
    return [
        replace(each, kept_because=spared[each.directory], is_referred_to=True)
        if each.directory in spared
        else replace(each, fault=faults.get(each.directory))
        for each in found
    ], sweep


async def _judge_builds(site: Site, ages: Mapping[str, timedelta]) -> list[Leftover]:
    """Environments are shared by all deployments."""
    found = []
    heartbeats = await site.read([Slice(f"{place}/{BUILDING}") for place in ages])
    for (place, age), heartbeat in zip(ages.items(), heartbeats, strict=True):
        is_under_way = heartbeat is not None and age.total_seconds() < environments.SILENT_SECONDS
        found.append(Leftover(place, Owner(), age, "it is being built" if is_under_way else None))
    return found


async def _judge_jobs(
    site: Site, records: TaskRecords, jobs: Mapping[str, timedelta], trees: Mapping[str, timedelta]
) -> list[Leftover]:
    prefix = deployment_prefix(site.settings.deployment)
    judge = _Judge(site, records, prefix, {str(handle.key) for handle in await site.scheduler.find(prefix)})
    found = await judge.jobs(jobs) + await judge.trees(trees)
    # Another connection may share work_dir, so being absent from our queue does not show that a job has ended.
    asked = [handle for each in found for handle in each.unsure if handle.scheduler == site.settings.conn_type]
    ended = {
        handle
        for handle, statuses in zip(asked, await control.statuses(site, asked), strict=True)
        if all(status.state.is_final and status.state is not State.LOST for status in statuses)
    }
    return [each if ended.issuperset(each.unsure) else replace(each, kept_because=_NOT_SEEN_TO_END) for each in found]


class _Judge:
    def __init__(self, site: Site, records: TaskRecords, prefix: str, live_keys: set[str]) -> None:
        self._site, self._records, self._prefix, self._live_keys = site, records, prefix, live_keys

    async def jobs(self, ages: Mapping[str, timedelta]) -> list[Leftover]:
        site = self._site
        described = await inventory.read_records(site, list(ages), job_directory.DESCRIPTION, "key", "owner", "spec")
        ours = [place for place, record in described.items() if self._is_ours(place, str(record.get("key")))]
        watched = await inventory.read_records(site, ours, job_directory.WATCH, "verdict", "handle")
        exits = await site.read([Slice(f"{place}/{job_directory.EXIT_RECORD}") for place in ours])
        replaced = await inventory.read_records(site, ours, job_directory.REPLACEMENT, "handle")
        found = []
        for place, exit_record in zip(ours, exits, strict=True):
            record, notes = described[place], watched.get(place, {})
            leftover = Leftover(place, owner := inventory.owner_in(record), ages[place])
            task = self._records.task(owner) if owner.dag_id else None
            is_dagman = bool({"dag_file", "local_dag_file"} & set(record.get("spec", ())))
            if posixpath.basename(place).startswith(checkpoints.PREFIX):
                leftover = replace(leftover, kept_because=self._why_checkpoints_stay(owner, task, place, record["key"]))
            elif record["key"] in self._live_keys or await self._lives_on(replaced.get(place, {}).get("handle")):
                leftover = replace(leftover, kept_because=_QUEUED)
            elif why := self._why_airflow_needs(owner, task, place):
                leftover = replace(leftover, kept_because=why)
            elif is_dagman and task and task.state != "success":
                leftover = replace(leftover, kept_because=_RESUMABLE)
            elif not (notes.get("verdict") or exit_record or self._ran_here(task and task.job, record["key"])):
                if "handle" in notes:
                    leftover = replace(leftover, unsure=(JobHandle.from_json(notes["handle"]),))
                else:
                    leftover = replace(leftover, kept_because=_NOT_SEEN_TO_END)
            found.append(leftover)
        return found

    def _why_checkpoints_stay(self, owner: Owner, task: TaskRecord | None, place: str, key: str) -> str | None:
        if any(each.startswith(owner_prefix_of(key)) for each in self._live_keys):
            return _QUEUED
        is_resumable = task and task.state != "success" and place == _checkpoints_of(task)
        return self._why_airflow_needs(owner, task, place) or (_RESUMABLE if is_resumable else None)

    async def trees(self, ages: Mapping[str, timedelta]) -> list[Leftover]:
        found = []
        for place, record in (await inventory.read_records(self._site, list(ages), DEFINITION_FILE, "owner")).items():
            leftover = Leftover(place, inventory.owner_in(record), ages[place])
            try:
                judged = self._tree(leftover, await Journal.open(self._site, place))
            except (InvalidInput, LookupError, ValueError):
                judged = replace(leftover, kept_because="its journal cannot be read")
            found += [judged] if judged else []
        return found

    def _tree(self, leftover: Leftover, journal: Journal) -> Leftover | None:
        state, owner = journal.state, leftover.owner
        jobs = [*state.nodes, *(pilot.job for pilot in state.packing.pilots)]
        keys = {str(node.submission.handle.key) for node in jobs if node.submission} | state.intents | state.voided
        if not all(key.startswith(self._prefix) for key in keys):
            return None
        task = self._records.task(owner) if owner.dag_id else None
        if not keys and not (task and task.tree and task.tree.get("directory") == leftover.directory):
            return None  # it has made no job, so only its task could say that it is ours
        if keys & self._live_keys:
            return replace(leftover, kept_because=_QUEUED)
        if why := self._why_airflow_needs(owner, task, leftover.directory):
            return replace(leftover, kept_because=why)
        # A tree that is done is still needed until its result, and its outputs, have reached a task.
        finish = replace(owner, task_id=f"{owner.task_id.rpartition('.')[0]}.finish")
        last = task if state.definition.is_array else self._records.task(finish)
        if task and not state.closed and not (state.is_done and (last is None or last.state == "success")):
            return replace(leftover, kept_because=_RESUMABLE)
        return replace(
            leftover, unsure=tuple(submission.handle.only(submission.open) for submission in state.submissions.values())
        )

    async def _lives_on(self, replacement: Mapping[str, Any] | None) -> bool:
        """A job that was resubmitted is followed through its old directory."""
        line = await replacements.with_replacements(self._site, JobHandle.from_json(replacement)) if replacement else []
        return any(handle.key in self._live_keys for handle in line)

    def _is_ours(self, place: str, key: str) -> bool:
        """A directory that someone has copied under another name is theirs."""
        return bool(KEY_PATTERN.fullmatch(key)) and key.startswith(self._prefix) and place.endswith(f"-{token_of(key)}")

    def _ran_here(self, entry: Any, key: str) -> bool:
        """The job was submitted to the queue that we have just read."""
        return bool(entry) and (entry.get("conn_id"), entry.get("key")) == (self._site.settings.conn_id, key)

    def _why_airflow_needs(self, owner: Owner, task: TaskRecord | None, place: str) -> str | None:
        if not owner.dag_id:
            return None
        if task and not task.is_finished:
            return "its task is unfinished"
        if self._records.is_run_unfinished(owner):
            return "its DAG run is unfinished"
        # Two Airflows can have the same DAG, run and task ids.
        entry = (task and (task.job or task.tree)) or {}
        is_named = place in (entry.get("directory"), *entry.get("earlier", ()), _checkpoints_of(task))
        if (self._site.settings.deployment is None and not is_named) or (task is None and self._records.is_empty()):
            return "no task in this database names it, so it may be another Airflow's"
        return None


def _checkpoints_of(task: TaskRecord | None) -> str:
    entry = (task and (task.job or task.tree)) or {}
    return posixpath.dirname(str(entry.get("checkpoints", "")))
