"""
Which live jobs no task wants.

A task saves a key before it submits with it, and we read the queue before we ask Airflow. So whatever Airflow then
says is at least as new as the job. When in doubt, a job is kept.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from airflow_provider_batch._admin import inventory
from airflow_provider_batch._admin.inventory import TaskRecord, TaskRecords
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.attempt import Attempt, TreeEntry
from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import KEY_PATTERN, Owner, attempt_of, deployment_prefix, token_of
from airflow_provider_batch._site import control
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree.journal import Journal

_WAVE = re.compile(r"(.*\.|)wave_\d+")


@dataclass(frozen=True)
class Orphan:
    """``handle`` names only the jobs that are unwanted."""

    handle: JobHandle
    owner: Owner | None
    age: timedelta
    why: str


async def find_orphans(site: Site, records: TaskRecords, older_than: timedelta, log: Log) -> list[Orphan]:
    if (deployment := site.settings.deployment) is None:
        raise InvalidInput(
            f"Connection {site.settings.conn_id!r} has no deployment extra, so this Airflow's jobs cannot be told "
            'from another\'s. Set it to a name that no other Airflow uses, such as "prod"; it marks jobs from then on.'
        )
    found = await site.scheduler.find(deployment_prefix(deployment))
    ours = [each for each in found if KEY_PATTERN.fullmatch(str(each.key))]
    taken_over = await _taken_over(site, [each for each in ours if not attempt_of(str(each.key))])
    of_tasks = [each for each in ours if attempt_of(str(each.key)) or each.key in taken_over]
    now = (await site.scheduler.query([])).now
    ages = [(each, timedelta(seconds=now - each.submitted_at)) for each in of_tasks if each.submitted_at]
    old = [(handle, age) for handle, age in ages if age >= older_than]
    if not old:
        return []
    if records.is_empty():
        raise InvalidInput("Airflow's database knows no DAG, so every job would look unwanted. Is it the right one?")

    keys = {str(handle.key) for handle, _ in old}
    owners = records.owners(deployment, keys)
    owners |= await inventory.owners_of(site, [handle for handle, _ in old if handle.key not in owners])
    judge, orphans = _Judge(site, records, taken_over), []
    for handle, age in old:
        owner = owners.get(str(handle.key))
        try:
            unwanted = await judge.unwanted(handle, owner)
        except (BatchError, ValueError) as doubt:
            log.warning("Job %s is kept, because we cannot tell whether it is wanted: %s", handle.job_id, doubt)
            continue
        if unwanted:
            orphans.append(Orphan(unwanted[0], owner, age, unwanted[1]))
    return orphans


async def _taken_over(site: Site, handles: Sequence[JobHandle]) -> dict[str, str]:
    """Of the jobs that no task made, those that one has gone on to follow: the key of its own job, by theirs."""
    places = await inventory.places_of(site, handles)
    notes = await inventory.read_records(site, places, job_directory.WATCH, "task_key")
    keys = {token_of(str(each.key)): str(each.key) for each in handles}
    noted = {inventory.token_in(place): str(each["task_key"]) for place, each in notes.items() if "task_key" in each}
    return {key: noted[token] for token, key in keys.items() if token in noted}


class _Judge:
    def __init__(self, site: Site, records: TaskRecords, taken_over: Mapping[str, str]) -> None:
        self._site, self._records, self._taken_over = site, records, taken_over
        self._voided: dict[str, set[str]] = {}

    async def unwanted(self, handle: JobHandle, owner: Owner | None) -> tuple[JobHandle, str] | None:
        """The part of a submission that is unwanted, and why."""
        task = self._records.task(owner) if owner else None
        if task and not task.is_finished:
            attempt = Attempt.from_json(task.job) if task.job else None
            if attempt and attempt.key == self._taken_over.get(str(handle.key)):
                attempt = replace(attempt, key=str(handle.key), handle=None)
            if attempt and (attempt.key == handle.key or not task.tree):
                return _unwanted_by_attempt(handle, task, attempt)
            if task.tree:
                return await self._if_voided(handle, task.tree)
        if owner and (wave := _WAVE.fullmatch(owner.task_id)) and not (task and task.job):
            finish = self._records.task(replace(owner, task_id=f"{wave[1]}finish", map_index=-1))
            if finish and not finish.is_finished:
                return await self._if_voided(handle, (task and task.tree) or finish.tree)
        if task is None:
            return handle, "its task is no longer in Airflow's database"
        if task.is_finished:
            return handle, f"its task has ended as {task.state}"
        # A task at work may be watching the job although someone has deleted its entry.
        return (handle, "its task has no record of it") if task.waits_to_run else None

    async def _if_voided(self, handle: JobHandle, entry: Mapping[str, Any] | None) -> tuple[JobHandle, str] | None:
        if entry is None:
            return None
        directory = TreeEntry.from_json(entry).directory
        if directory not in self._voided:
            self._voided[directory] = (await Journal.open(self._site, directory)).state.voided
        return (handle, "it is a copy that its tree has voided") if handle.key in self._voided[directory] else None


def _unwanted_by_attempt(handle: JobHandle, task: TaskRecord, attempt: Attempt) -> tuple[JobHandle, str] | None:
    if attempt.key != handle.key:
        return handle, "its task has gone on to another job"
    if attempt.is_stopped:
        return handle, "its task has given it up"
    if task.waits_to_run and task.coming_try(Owner()).follows_a_clear_of(attempt):
        return handle, "its task was cleared"
    recorded = set(attempt.handle.members) if attempt.handle else set()
    if recorded and (copies := [member for member in handle.members if member not in recorded]):
        # One handle may hold both the recorded jobs and their copies, and then bears the id of the first.
        stray = replace(handle.only(copies), job_id=control.submission_id(copies[0]))
        return stray, "it is a copy left by an interrupted submission"
    return None
