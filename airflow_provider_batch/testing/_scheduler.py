"""A scheduler that needs no daemon, and fails when a test tells it to."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace

from airflow_provider_batch._model.errors import InvalidInput, Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import ActionResult, State
from airflow_provider_batch._model.submission import Rendered, Submission
from airflow_provider_batch._schedulers.base import Scheduler, Snapshot, Statuses
from airflow_provider_batch._transport.base import DEFAULT_TIMEOUT, Transport
from airflow_provider_batch.testing._cluster import FakeCluster, Job

# Given a call's name, what happens around it. An error on entry is a failed call, and one on exit a lost reply.
Around = Callable[[str], contextlib.AbstractContextManager[object]]


class FakeScheduler(Scheduler):
    """
    The scheduler contract on a ``FakeCluster``. ``fake_cluster`` connects tasks to one.

    It takes commands and functions, and not users' own files. Of the ``options`` it heeds only ``hold``.
    """

    title = "Fake"
    enforces_walltime = False

    def __init__(
        self, settings: Settings, transport: Transport, cluster: FakeCluster, around: Around = contextlib.nullcontext
    ) -> None:
        super().__init__(settings, transport)
        self._cluster, self._around = cluster, around

    async def version(self) -> str:
        async with self._call("version"):
            return "Fake 1"

    def handle_for(self, job_id: str) -> JobHandle:
        if not re.fullmatch(r"\d+(_\d+)?", job_id):
            raise InvalidInput(f"{job_id!r} is not a job id such as 12 or 12_3.")
        return JobHandle(self.settings.conn_type, job_id)

    def may_transfer(self, spec: JobSpec) -> bool:
        return self._cluster.transfers

    async def max_array_size(self) -> int:
        async with self._call("max_array_size"):
            return self._cluster.max_array_size

    async def render(self, submission: Submission) -> Rendered:
        if submission.spec.command is None:
            raise InvalidInput(
                "The fake scheduler runs only commands and functions. Test your own file on batch_local."
            )
        resources, warnings = self._request(submission)
        indexes = None if submission.size is None else tuple(range(submission.size))
        user_hold = str(submission.spec.options.get("hold")).lower() == "true"
        text = f"{submission.name}: {resources.given()}\n"
        rendered = Rendered(submission, text, indexes=indexes, warnings=tuple(warnings), user_hold=user_hold)
        return replace(rendered, walltime=resources.walltime)

    async def submit_held(self, rendered: Rendered) -> JobHandle:
        if self._cluster.submit_seconds:
            return await asyncio.shield(self._submit(rendered, self._cluster.submit_seconds))
        return await self._submit(rendered, 0)

    async def _submit(self, rendered: Rendered, seconds: float) -> JobHandle:
        submission = rendered.submission
        await asyncio.sleep(seconds)
        async with self._call("submit_held"):
            group = self._cluster.add(submission, self._request(submission)[0])
            handle = self._handle(list(group.jobs.values()))
            is_array = rendered.indexes is not None
            return replace(
                handle, directory=submission.directory, wrapped=True, array=is_array, user_hold=rendered.user_hold
            )

    async def find(self, key_prefix: str) -> list[JobHandle]:
        async with self._call("find"):
            found: dict[str, list[Job]] = {}
            for job in self._cluster.unfinished.values():
                if job.group.submission.key.startswith(key_prefix):
                    found.setdefault(job.group.id, []).append(job)
            return [self._handle(jobs) for jobs in found.values()]

    async def query(self, handles: Sequence[JobHandle]) -> Snapshot:
        async with self._call("query"):
            return Snapshot(time.time(), self._statuses(handles, self._cluster.is_shown))

    async def history(self, handles: Sequence[JobHandle]) -> Sequence[Statuses]:
        async with self._call("history"):
            return self._statuses(handles, lambda job: self._cluster.keeps_history and job.state.is_final)

    async def cancel(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        return await self._act("cancel", handles, lambda job: self._cluster.cancel(job, reason))

    async def hold(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        return await self._act("hold", handles, lambda job: self._cluster.hold(job, reason))

    async def release(self, handles: Sequence[JobHandle]) -> list[ActionResult]:
        return await self._act("release", handles, self._cluster.release)

    async def edit(self, handles: Sequence[JobHandle], resources: Resources) -> list[ActionResult]:
        def change(job: Job) -> None:
            job.status = replace(job.status, requested=resources.over(job.status.requested))

        return await self._act("edit", handles, change)

    @contextlib.asynccontextmanager
    async def _call(self, name: str) -> AsyncIterator[None]:
        if name in self._cluster.hangs:
            await asyncio.sleep(DEFAULT_TIMEOUT)
            raise Outage(f"{name} gave no answer in {DEFAULT_TIMEOUT:g} s")
        with self._around(name):
            self._cluster.nodes.catch_up(self._cluster)
            yield

    def _request(self, submission: Submission) -> tuple[Resources, list[str]]:
        return submission.spec.resources.over(self.settings.defaults.resources).clamp(self.settings.limits)

    def _handle(self, jobs: Sequence[Job]) -> JobHandle:
        group, members = jobs[0].group, tuple(job.id for job in jobs)
        key = group.submission.key
        return JobHandle(self.settings.conn_type, group.id, members, key=key, submitted_at=group.submitted_at)

    def _statuses(self, handles: Sequence[JobHandle], is_told: Callable[[Job], bool]) -> list[Statuses]:
        return [{job.id: job.status for job in self._cluster.select(each) if is_told(job)} for each in handles]

    async def _act(self, action: str, handles: Sequence[JobHandle], act: Callable[[Job], None]) -> list[ActionResult]:
        cluster, members = self._cluster, [member for handle in handles for member in handle.members]

        def act_on(member: str) -> ActionResult:
            if (job := cluster.unfinished.get(member)) is None:
                return ActionResult(member, action == "cancel", "it has finished, or is unknown")
            if action == "edit" and job.state is State.RUNNING:
                return ActionResult(member, False, "it is running")
            act(job)
            return ActionResult(member, True)

        async with self._call(action):
            if cluster.short_answers[action] > 0:
                cluster.short_answers[action] -= 1
                return []
            if cluster.refusals[action] > 0:
                cluster.refusals[action] -= 1
                return [ActionResult(member, False, f"the {action} was refused") for member in members]
            return [act_on(member) for member in members]
