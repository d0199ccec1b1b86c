"""The scheduler contract, on top of any of Slurm's clients."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import Any, cast

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput, Outage, SubmitRefused, Unreadable
from airflow_provider_batch._model.exit_record import MAX_BYTES, ExitRecord
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import ActionResult, Cause, Hold, JobStatus, State
from airflow_provider_batch._model.submission import MAX_JOBS_PER_SUBMISSION, Rendered, Submission
from airflow_provider_batch._schedulers.base import Answer, Scheduler, Snapshot, Statuses, per_group
from airflow_provider_batch._schedulers.slurm import arrays, directives, identity, reasons, states
from airflow_provider_batch._schedulers.slurm.client import Client, Listing, SiteConfig
from airflow_provider_batch._schedulers.slurm.control import ARRAY_SIZE, Control, Results, members_of
from airflow_provider_batch._schedulers.slurm.directives import from_mapping
from airflow_provider_batch._schedulers.slurm.nodes import Node, shortfall
from airflow_provider_batch._schedulers.slurm.notation import base_id, unfold
from airflow_provider_batch._schedulers.slurm.render import as_resources, render
from airflow_provider_batch._schedulers.slurm.settings import SlurmSettings
from airflow_provider_batch._schedulers.slurm.states import Record
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.base import Transport

log = logging.getLogger(__name__)

_ACCOUNTING_PAUSE = 300  # seconds for which queries do without usage, after accounting failed to answer
_NODES_SECONDS = 300
_NO_JOB = "67108863"  # above every MaxJobId
_TOO_LARGE = re.compile(r"node configuration|generic resource|Node count|CPU count|More processors|Memory spec", re.I)

Jobs = dict[str, Record]


class SlurmScheduler(Scheduler):
    settings: SlurmSettings
    title = "Slurm"
    enforces_walltime = True

    def __init__(self, settings: SlurmSettings, transport: Transport, client: Client) -> None:
        super().__init__(settings, transport)
        self._client = client
        self._configs: dict[str | None, SiteConfig] = {}
        self._background: dict[object, tuple[float, Any]] = {}  # with the time until which it counts
        self._ask_accounting_at = 0.0
        defaults = from_mapping(settings.defaults.options)[0]
        self._default_clusters = _candidates(defaults)
        self._clusters = _named_clusters(defaults)  # where `find` looks, beside the default cluster

    def narrowed(self, spec: JobSpec, script: str, indexes: Sequence[int]) -> JobSpec | str:
        return arrays.narrowed(spec, self.options_of(spec), script, indexes)

    async def version(self) -> str:
        version = await self._client.version()
        for cluster in self._default_clusters:
            await self._client.queue(cluster, {_NO_JOB}, ())
            await self._client.accounting(cluster, {_NO_JOB}, brief=False)
        return version

    def handle_for(self, job_id: str) -> JobHandle:
        match = re.fullmatch(r"([1-9]\d{0,9}(?:[_+](?:0|[1-9]\d{0,9}))?)(?:;(\w[\w.-]*))?", job_id.strip(), re.ASCII)
        if not match or int(base_id(match[1])) >= 2**31:
            raise InvalidInput(f"{job_id!r} is not a Slurm job id. Write it like 227, 227_3 or 227;cluster.")
        return JobHandle("slurm", match[1], cluster=match[2])

    async def max_array_size(self) -> int:
        # Of several clusters, sbatch chooses one.
        configs = [await self._site_config(each) for each in self._default_clusters]
        return min(MAX_JOBS_PER_SUBMISSION, *(config.max_array_size for config in configs))

    async def render(self, submission: Submission) -> Rendered:
        rendered = self._client.prepare(await asyncio.to_thread(render, submission, self.settings))
        if not submission.avoid_nodes:
            return rendered
        avoiding = await asyncio.to_thread(render, submission, self.settings, submission.avoid_nodes)
        if await self._client.can_avoid_nodes(avoiding):
            return self._client.prepare(avoiding)
        warning = f"{', '.join(submission.avoid_nodes)} failed before, but is not excluded: no other node would do"
        return replace(rendered, warnings=(*rendered.warnings, warning))

    async def submit_held(self, rendered: Rendered) -> JobHandle:
        try:
            receipt = await self._client.submit_held(rendered)
        except Outage:
            self._clusters |= _named_clusters(directives.parse(rendered.text).options)
            raise
        except SubmitRefused as refusal:
            if refusal.permanent and (cause := await self._cause_of(str(refusal), rendered)):
                raise SubmitRefused(f"{refusal}. {cause}") from None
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

    async def _cause_of(self, refusal: str, rendered: Rendered) -> str | None:
        if "unsupported by configured SelectType" in refusal:
            return "This site counts GPUs only by node: write options={'gres': 'gpu:2'} in place of gpus=2."
        options = directives.parse(rendered.text).options
        if "invalid number of nodes" in refusal and "nodelist" in options:
            return (
                "An older Slurm cannot choose among the nodes named. Name no more than it needs, or use exclude_sites."
            )
        if not _TOO_LARGE.search(refusal):
            return None
        nodes = [node for each in _candidates(options) for node in await self._nodes_of(each)]
        unmet = shortfall(as_resources(options), nodes)
        return unmet and f"No node will do: {unmet}."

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
            known = await asyncio.to_thread(list, identity.submissions(own, records, identity.in_accounting))
            found = await asyncio.to_thread(_selected, own, known)
            answers = await asyncio.to_thread(_past_statuses, await self._with_exit_codes(own, found))
            # Accounting drops from an array the elements that were cancelled while they shared one record.
            # It may also be behind, so those that have started are not among them.
            dropped = [
                (statuses, job, files.Slice(f"{handle.directory_of(job)}/{job_directory.STARTED}"))
                for handle, jobs, statuses in zip(own, known, answers, strict=True)
                for job in (handle.members if handle.array and jobs else ())
                if job not in jobs
            ]
            started = await files.read(self.transport, [piece for *_, piece in dropped])
            for (statuses, job, _), has_started in zip(dropped, started, strict=True):
                statuses |= {} if has_started else {job: _vanished(job)}
            return [_in_order(handle, statuses) for handle, statuses in zip(own, answers, strict=True)]

        return await per_group(handles, ask)

    async def cancel(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        return await self._control(handles, Control.cancel)

    async def hold(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        return await self._control(handles, Control.hold)

    async def release(self, handles: Sequence[JobHandle]) -> list[ActionResult]:
        return await self._control(handles, Control.release)

    async def edit(self, handles: Sequence[JobHandle], resources: Resources) -> list[ActionResult]:
        return await self._control(handles, lambda control: control.edit(resources))

    async def why_unseen(self, handle: JobHandle) -> str | None:
        with contextlib.suppress(Outage):
            if handle.key is None and (await self._site_config(handle.cluster)).hides_jobs:
                return "this site shows users only their own jobs (PrivateData=jobs), so it may be another user's"
        return None

    def explain(self, status: JobStatus, stderr_tail: str) -> JobStatus:
        return states.explain(status, stderr_tail)

    async def close(self) -> None:
        await self._client.close()

    async def _site_config(self, cluster: str | None) -> SiteConfig:
        if cluster not in self._configs:
            self._configs[cluster] = await self._client.config(cluster)
        return self._configs[cluster]

    async def _nodes_of(self, cluster: str | None) -> Sequence[Node]:
        return await self._if_told(self._client.nodes, cluster, ())

    async def _if_told(self, ask: Callable[[str | None], Awaitable[Answer]], cluster: str | None, no: Answer) -> Answer:
        """For what only helps to say why: it is asked for rarely, and a site need not tell."""
        until, answer = self._background.get((ask, cluster), (-math.inf, no))
        if until < time.monotonic():
            with contextlib.suppress(Outage):
                answer = await ask(cluster)
            self._background[ask, cluster] = time.monotonic() + _NODES_SECONDS, answer
        return cast(Answer, answer)

    async def _with_exit_codes(self, handles: Sequence[JobHandle], found: list[Jobs]) -> list[Jobs]:
        """Where Slurm leaves the choice between two exit codes, the job's own record decides."""
        doubted = [
            (jobs, job, files.Slice(f"{handle.directory_of(job)}/{job_directory.EXIT_RECORD}", 0, MAX_BYTES))
            for handle, jobs in zip(handles, found, strict=True)
            for job, record in jobs.items()
            if record.is_exit_code_cut and handle.wrapped and handle.directory
        ]
        contents = await files.read(self.transport, [piece for *_, piece in doubted])
        for (jobs, job, _), content in zip(doubted, contents, strict=True):
            with contextlib.suppress(Unreadable):
                if own := content and ExitRecord.parse(content.data):
                    jobs[job] = jobs[job].with_exit_code(own.exit_code)
        return found

    async def _query(self, cluster: str | None, handles: Sequence[JobHandle]) -> tuple[float, Sequence[Statuses]]:
        wanted = {member for handle in handles for member in members_of(handle)}
        listing = await self._client.queue(cluster, wanted, identity.foreign_ids(handles))
        shown = identity.submissions(handles, listing.records, identity.in_queue)
        found = await asyncio.to_thread(_selected, handles, shown)
        is_any_stuck = any(record.may_be_too_large for jobs in found for record in jobs.values())
        nodes = await self._nodes_of(cluster) if is_any_stuck else ()
        is_any_too_long = any(record.reason == reasons.OVER_TIME_LIMIT for jobs in found for record in jobs.values())
        time_limits: Mapping[str, timedelta] = {}
        if is_any_too_long:
            time_limits = await self._if_told(self._client.time_limits, cluster, time_limits)
        answers = await asyncio.to_thread(
            _present_statuses, await self._with_exit_codes(handles, found), listing, nodes, time_limits
        )
        await self._add_usage(cluster, handles, answers)
        for position, (handle, statuses) in enumerate(zip(handles, answers, strict=True)):
            if not handle.array or not handle.submitted_at or not 0 < len(statuses) < len(handle.members):
                continue
            # Too young to have been purged: the missing ones were cancelled while they shared one record.
            if listing.now - handle.submitted_at < (await self._site_config(cluster)).min_job_age:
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


def _candidates(options: Mapping[str, str | None]) -> list[str | None]:
    """The clusters on which a job with these options may land."""
    named = _named_clusters(options)
    return [*sorted(named)] if named and "all" not in named else [None]


def _selected(handles: Collection[JobHandle], submissions: Iterable[Mapping[str, Record]]) -> list[Jobs]:
    return [*map(identity.selected, handles, submissions)]


def _present_statuses(
    found: Iterable[Jobs], listing: Listing, nodes: Sequence[Node], time_limits: Mapping[str, timedelta]
) -> list[dict[str, JobStatus]]:
    shortfall_of = cache(lambda asked: shortfall(asked, nodes))
    explanation = cache(lambda reason, asked: reasons.explanation(reason, asked, time_limits))

    def status_of(job: str, record: Record) -> JobStatus:
        status = states.status_of(record, job, listing.now)
        if record.may_be_too_large and (unmet := shortfall_of(record.in_all) or shortfall_of(record.per_node)):
            return replace(status, state=State.HELD, hold=Hold.PERMANENT, reason=f"{status.reason}: {unmet}")
        if status.state in (State.QUEUED, State.HELD) and (words := explanation(status.reason, status.requested)):
            return replace(status, explanation=words)
        return status

    return [{job: status_of(job, record) for job, record in jobs.items()} for jobs in found]


def _past_statuses(found: Iterable[Jobs]) -> list[dict[str, JobStatus]]:
    return [{job: states.status_of(each, job) for job, each in jobs.items() if states.is_final(each)} for jobs in found]


def _in_order(handle: JobHandle, statuses: Statuses) -> Statuses:
    return {job: statuses[job] for job in handle.members or statuses if job in statuses}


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
