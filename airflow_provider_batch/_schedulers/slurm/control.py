"""Cancelling, holding, releasing and editing the jobs of one cluster, with a checked result for each."""

from __future__ import annotations

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import ActionResult, Hold, JobStatus, State
from airflow_provider_batch._schedulers.slurm import identity, render, states
from airflow_provider_batch._schedulers.slurm.client import Action, Client, Complaints
from airflow_provider_batch._schedulers.slurm.notation import base_id, format_indexes, unfold

# In JobHandle.native: how many members the handle had when it named all the live jobs of its array.
ARRAY_SIZE = "array_size"
_GONE = re.compile(r"Invalid job id|already (completing|completed|finished)", re.IGNORECASE)
# Seconds between looks at a job that is being taken off its node. They outlast Slurm's default KillWait of 30 s.
_REQUEUE_CHECKS = (0.2, 0.5, 1, 2, 4, 4, 8, 8, 8)
# A node refuses a job that comes back within a second or so of being taken off it, and the job then fails.
_SOON = "now+5"

Results = dict[str, ActionResult]


def members_of(handle: JobHandle) -> Sequence[str]:
    return handle.members or (handle.job_id,)


class Control:
    def __init__(self, client: Client, cluster: str | None, handles: Sequence[JobHandle]) -> None:
        self._client = client
        self._cluster = cluster
        self._members = [member for handle in handles for member in members_of(handle)]
        self._foreign = identity.foreign_ids(handles)
        self._sizes = {handle.job_id: int(handle.native.get(ARRAY_SIZE, 0)) for handle in handles}

    async def cancel(self) -> Results:
        complaints = await self._act(Action.CANCEL, self._members)
        said = {member: _about(member, complaints) for member in self._members}
        return {job: ActionResult(job, not text or bool(_GONE.search(text)), text) for job, text in said.items()}

    async def release(self) -> Results:
        complaints = await self._act(Action.RELEASE, self._members)
        results = {member: ActionResult(member, True) for member in self._members}
        if doubted := [member for member in self._members if _about(member, complaints)]:
            statuses = await self._statuses()
            for member in doubted:
                status, said = statuses.get(member), _about(member, complaints)
                if status is None or status.state.is_final or status.hold in (Hold.PERSON, Hold.TRANSIENT):
                    results[member] = ActionResult(member, False, said)
                elif status.hold:  # Slurm has lifted the hold, and complains of what the job asks for
                    results[member] = ActionResult(member, True, f"it is released, but cannot start: {said}")
        return results

    async def hold(self) -> Results:
        complaints = await self._act(Action.HOLD, self._members)
        statuses = await self._statuses()
        # Slurm accepts a hold on a running job, and lets it run on.
        running = [job for job in self._members if job in statuses and statuses[job].state is State.RUNNING]
        refused = await self._act(Action.REQUEUE_HELD, running)
        stopped = {job for job in running if not _about(job, refused)}
        await self._act(Action.RELEASE, [job for job in running if job not in stopped])
        await self._lift_requeue_delay(stopped)

        def result(job: str) -> ActionResult:
            status = statuses.get(job)
            if status is None or status.state.is_final:
                return ActionResult(job, False, "it has finished" if status else "it is not in the queue")
            if job in stopped:
                return ActionResult(job, True, "it was running, and starts again from the beginning when released")
            if status.state is State.RUNNING:
                return ActionResult(job, False, f"it is running, and cannot be requeued: {_about(job, refused)}")
            complaint = "" if status.hold is Hold.PERSON else _about(job, complaints)
            return ActionResult(job, not complaint, complaint)

        return {member: result(member) for member in self._members}

    async def edit(self, resources: Resources) -> Results:
        if fixed := " and ".join(sorted(await self._client.uneditable(self._cluster, set(resources.given())))):
            why = f"the {fixed} of a Slurm job cannot be edited"
            return {job: ActionResult(job, False, why) for job in self._members}
        statuses = await self._statuses()
        results = {}
        by_cpus: dict[int | None, list[str]] = defaultdict(list)
        for member in self._members:
            status = statuses.get(member)
            if status and status.state in (State.QUEUED, State.HELD):
                by_cpus[status.requested.cpus].append(member)
            else:
                results[member] = ActionResult(member, False, f"it is {status.state if status else 'not in the queue'}")
        note = render.PRIORITY_NOTE if (resources.priority or 0) > 0 else ""
        for cpus, members in by_cpus.items():
            complaints = await self._client.update(
                self._cluster, self._targets(members), self._changes(resources, cpus)
            )
            for member in members:
                complaint = _about(member, complaints)
                results[member] = ActionResult(member, not complaint, complaint or note)
        return results

    def _changes(self, resources: Resources, present_cpus: int | None) -> dict[str, str | None]:
        options = render.from_resources(resources)
        if self._client.settings.memory_per_cpu and resources.memory:
            options = render.with_memory_per_cpu({"cpus-per-task": str(present_cpus or 1), **options})
        return options

    async def _lift_requeue_delay(self, jobs: set[str]) -> None:
        """Slurm keeps a requeued job back for two minutes, even when it is released sooner."""
        for pause in _REQUEUE_CHECKS:
            if not jobs:
                return
            await asyncio.sleep(pause)
            now = {job: status.state for job, status in (await self._statuses()).items() if job in jobs}
            if held := {job for job, state in now.items() if state is State.HELD}:
                await self._client.update(self._cluster, self._targets(held), {"begin": _SOON})
            jobs = {job for job, state in now.items() if state is not State.HELD and not state.is_final}

    async def _act(self, action: Action, members: Sequence[str]) -> Complaints:
        return await self._client.act(self._cluster, action, self._targets(members)) if members else {}

    async def _statuses(self) -> dict[str, JobStatus]:
        listing = await self._client.queue(self._cluster, set(self._members), self._foreign)
        jobs = ((job, record) for record in listing.records for job in unfold(record.job_id))
        return await asyncio.to_thread(
            lambda: {job: states.status_of(record, job, listing.now) for job, record in jobs}
        )

    def _targets(self, members: Iterable[str]) -> list[str]:
        """One target, and so one request to the controller, for each submission."""
        targets = []
        indexes = defaultdict(set)
        for member in dict.fromkeys(members):
            base, is_element, index = member.partition("_")
            if is_element:
                indexes[base].add(int(index))
            else:
                targets.append(member)
        for base, chosen in indexes.items():
            if len(chosen) == self._sizes.get(base):
                targets.append(base)
            else:
                targets.append(f"{base}_{min(chosen)}" if len(chosen) == 1 else f"{base}_[{format_indexes(chosen)}]")
        return targets


def _about(member: str, complaints: Complaints) -> str:
    return complaints.get(member) or complaints.get(base_id(member), "")
