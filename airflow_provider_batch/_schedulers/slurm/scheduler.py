"""The scheduler contract, on top of any of Slurm's clients."""

from __future__ import annotations

import asyncio
import logging
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from airflow_provider_batch._model.errors import InvalidInput, Outage
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.status import ActionResult, Cause, JobStatus, State
from airflow_provider_batch._model.submission import MAX_JOBS_PER_SUBMISSION, Rendered, Submission
from airflow_provider_batch._schedulers.base import Scheduler, Snapshot, Statuses, per_group
from airflow_provider_batch._schedulers.slurm import directives, identity, states
from airflow_provider_batch._schedulers.slurm.client import Client, Listing, SiteConfig
from airflow_provider_batch._schedulers.slurm.control import ARRAY_SIZE, Control, Results, members_of
from airflow_provider_batch._schedulers.slurm.directives import from_mapping
from airflow_provider_batch._schedulers.slurm.notation import base_id, unfold
from airflow_provider_batch._schedulers.slurm.render import render
from airflow_provider_batch._schedulers.slurm.states import Record
from airflow_provider_batch._transport.base import Transport

log = logging.getLogger(__name__)

_ACCOUNTING_PAUSE = 300  # seconds for which queries do without usage, after accounting failed to answer


class SlurmScheduler(Scheduler):
    title = "Slurm"
    enforces_walltime = True

    def __init__(self, settings: Settings, transport: Transport, client: Client) -> None:
        super().__init__(settings, transport)
        self._client = client
        self._config: SiteConfig | None = None
        self._ask_accounting_at = 0.0
        # Where `find` looks, beside the default cluster.
        self._clusters = _named_clusters(from_mapping(settings.defaults.options)[0])

    async def version(self) -> str:
        return await self._client.version()

    def handle_for(self, job_id: str) -> JobHandle:
        match = re.fullmatch(r"([1-9]\d{0,9}(?:[_+](?:0|[1-9]\d{0,9}))?)(?:;(\w[\w.-]*))?", job_id.strip(), re.ASCII)
        if not match or int(base_id(match[1])) >= 2**31:
            raise InvalidInput(f"{job_id!r} is not a Slurm job id. Write it like 227, 227_3 or 227;cluster.")
        return JobHandle("slurm", match[1], cluster=match[2])

    async def max_array_size(self) -> int:
        return min((await self._site_config()).max_array_size, MAX_JOBS_PER_SUBMISSION)

    async def render(self, submission: Submission) -> Rendered:
        rendered = await asyncio.to_thread(render, submission, self.settings)
        self._client.check(rendered)
        if not submission.avoid_nodes:
            return rendered
        avoiding = await asyncio.to_thread(render, submission, self.settings, submission.avoid_nodes)
        if await self._client.can_avoid_nodes(avoiding):
            return avoiding
        warning = f"{', '.join(submission.avoid_nodes)} failed before, but is not excluded: no other node would do"
        return replace(rendered, warnings=(*rendered.warnings, warning))

    async def submit_held(self, rendered: Rendered) -> JobHandle:
        try:
            receipt = await self._client.submit_held(rendered)
        except Outage:
            self._clusters |= _named_clusters(directives.parse(rendered.text).options)
            raise
        self._clusters |= {receipt.cluster} if receipt.cluster else set()
        indexes = rendered.indexes
        return JobHandle(
            "slurm",
            receipt.job_id,
            members=tuple(f"{receipt.job_id}_{index}" for index in indexes) if indexes else (receipt.job_id,),
            cluster=receipt.cluster,
            key=rendered.submission.key,
            submitted_at=receipt.submitted_at,
            directory=rendered.submission.directory,
            wrapped=True,
            array=bool(indexes),
            user_hold=rendered.user_hold,
            native={ARRAY_SIZE: str(len(indexes))} if indexes else {},
        )

    async def find(self, key_prefix: str) -> list[JobHandle]:
        found: dict[tuple[str | None, str], JobHandle] = {}
        for cluster in (None, *sorted(self._clusters)):
            records = await self._client.own_jobs(cluster, key_prefix)
            for handle in await asyncio.to_thread(_submissions, records, key_prefix, cluster):
                found[handle.key, handle.job_id] = handle
        return sorted(found.values(), key=lambda handle: (handle.submitted_at or 0, int(handle.job_id)))

    async def query(self, handles: Sequence[JobHandle]) -> Snapshot:
        now = time.time()

        async def ask(cluster: str | None, own: Sequence[JobHandle]) -> Sequence[Statuses]:
            nonlocal now
            now, statuses = await self._query(cluster, own)
            return statuses

        statuses = await per_group(handles, ask)
        return Snapshot(now, statuses)

    async def history(self, handles: Sequence[JobHandle]) -> Sequence[Statuses]:
        async def ask(cluster: str | None, own: Sequence[JobHandle]) -> Sequence[Statuses]:
            records = await self._client.accounting(cluster, {base_id(handle.job_id) for handle in own}, brief=False)
            return await asyncio.to_thread(_past_statuses, own, records)

        return await per_group(handles, ask)

    async def cancel(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        return await self._control(handles, Control.cancel)

    async def hold(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        return await self._control(handles, Control.hold)

    async def release(self, handles: Sequence[JobHandle]) -> list[ActionResult]:
        return await self._control(handles, Control.release)

    async def edit(self, handles: Sequence[JobHandle], resources: Resources) -> list[ActionResult]:
        return await self._control(handles, lambda control: control.edit(resources))

    def explain(self, status: JobStatus, stderr_tail: str) -> JobStatus:
        return states.explain(status, stderr_tail)

    async def close(self) -> None:
        await self._client.close()

    async def _site_config(self) -> SiteConfig:
        self._config = self._config or await self._client.config()
        return self._config

    async def _query(self, cluster: str | None, handles: Sequence[JobHandle]) -> tuple[float, Sequence[Statuses]]:
        wanted = {member for handle in handles for member in members_of(handle)}
        listing = await self._client.queue(cluster, wanted, identity.foreign_ids(handles))
        answers = await asyncio.to_thread(_present_statuses, handles, listing)
        await self._add_usage(cluster, handles, answers)
        for position, (handle, statuses) in enumerate(zip(handles, answers, strict=True)):
            if not handle.array or not handle.submitted_at or cluster or not 0 < len(statuses) < len(handle.members):
                continue
            # Too young to have been purged: the missing ones were cancelled while they shared one record.
            if listing.now - handle.submitted_at < (await self._site_config()).min_job_age:
                answers[position] = {job: statuses.get(job) or _vanished(job) for job in handle.members}
        return listing.now, answers

    async def _add_usage(
        self, cluster: str | None, handles: Sequence[JobHandle], answers: Sequence[dict[str, JobStatus]]
    ) -> None:
        ended = {job for statuses in answers for job, status in statuses.items() if status.state.is_final}
        if not ended or time.monotonic() < self._ask_accounting_at:
            return
        try:
            records = await self._client.accounting(cluster, ended, brief=True)
        except Outage as error:
            self._ask_accounting_at = time.monotonic() + _ACCOUNTING_PAUSE
            log.warning("Jobs that end in the next %d s get no usage figures from Slurm: %s", _ACCOUNTING_PAUSE, error)
            return

        def add() -> None:
            accounted = identity.submissions(handles, records, identity.in_accounting)
            for jobs, statuses in zip(accounted, answers, strict=True):
                for job, status in statuses.items():
                    if job in ended and job in jobs and jobs[job].submitted == status.submitted_at:
                        statuses[job] = states.with_accounting(status, jobs[job])

        await asyncio.to_thread(add)

    async def _control(
        self, handles: Sequence[JobHandle], action: Callable[[Control], Awaitable[Results]]
    ) -> list[ActionResult]:
        async def on(cluster: str | None, own: Sequence[JobHandle]) -> list[list[ActionResult]]:
            results = await action(Control(self._client, cluster, own))
            return [[results[member] for member in members_of(handle)] for handle in own]

        return [result for results in await per_group(handles, on) for result in results]


def _named_clusters(options: Mapping[str, str | None]) -> set[str]:
    return set(filter(None, (options.get("clusters") or "").split(",")))


def _present_statuses(handles: Collection[JobHandle], listing: Listing) -> list[dict[str, JobStatus]]:
    found = map(identity.selected, handles, identity.submissions(handles, listing.records, identity.in_queue))
    return [{job: states.status_of(record, job, listing.now) for job, record in jobs.items()} for jobs in found]


def _past_statuses(handles: Collection[JobHandle], records: Sequence[Record]) -> list[Statuses]:
    answers: list[Statuses] = []
    for handle, jobs in zip(handles, identity.submissions(handles, records, identity.in_accounting), strict=True):
        chosen = identity.selected(handle, jobs).items()
        statuses = {job: states.status_of(record, job) for job, record in chosen if states.is_final(record)}
        if handle.array and jobs:  # accounting knows the array, and has dropped these from it
            statuses |= {job: _vanished(job) for job in handle.members if job not in jobs}
            statuses = {job: statuses[job] for job in handle.members or statuses if job in statuses}
        answers.append(statuses)
    return answers


def _vanished(job_id: str) -> JobStatus:
    return JobStatus(
        job_id, State.CANCELLED, Cause.REMOVED, reason="cancelled before it started", native_state="CANCELLED"
    )


def _submissions(records: Iterable[Record], key_prefix: str, cluster: str | None) -> list[JobHandle]:
    groups = defaultdict(list)
    for record in records:
        if (key := identity.key_of(record)) and key.startswith(key_prefix) and not states.is_final(record):
            groups[key, base_id(record.job_id)].append(record)
    handles = []
    for (key, job_id), group in groups.items():
        members = sorted((member for record in group for member in unfold(record.job_id)), key=index_of)
        is_array = members != [job_id]
        handles.append(
            JobHandle(
                "slurm",
                job_id,
                members=tuple(members),
                cluster=cluster and (group[0].cluster or cluster),
                key=key,
                submitted_at=min(record.submitted or 0 for record in group),
                wrapped=True,
                array=is_array,
                native={ARRAY_SIZE: str(len(members))} if is_array else {},
            )
        )
    return handles
