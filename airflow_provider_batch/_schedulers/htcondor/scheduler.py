"""HTCondor behind the scheduler contract, through either client."""

from __future__ import annotations

import asyncio
import contextlib
import math
import re
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

from airflow_provider_batch._model.errors import InvalidInput, Outage, SubmitRefused
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.spec import JobSpec, Kind
from airflow_provider_batch._model.status import ActionResult, JobStatus, State
from airflow_provider_batch._model.submission import MAX_JOBS_PER_SUBMISSION, Rendered, Submission
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._schedulers.base import Scheduler, Snapshot, Statuses, per_group
from airflow_provider_batch._schedulers.checks import check_release
from airflow_provider_batch._schedulers.htcondor import (
    ads,
    constraints,
    dag_render,
    handles,
    history,
    quoting,
    requests,
)
from airflow_provider_batch._schedulers.htcondor.ads import Ad
from airflow_provider_batch._schedulers.htcondor.bindings import Spool
from airflow_provider_batch._schedulers.htcondor.client import ANY_SCHEDD, Action, Answer, Client
from airflow_provider_batch._schedulers.htcondor.control import Control, with_proxy
from airflow_provider_batch._schedulers.htcondor.dagman import Dagman
from airflow_provider_batch._schedulers.htcondor.render import LONGEST_INCLUDE, Renderer
from airflow_provider_batch._schedulers.htcondor.settings import HTCondorSettings
from airflow_provider_batch._schedulers.htcondor.submit_file import canonical
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.base import Transport

_DEFAULT_MAX_JOBS = 20_000  # HTCondor's own default
_MOST_INCLUDES = 100
_OLDEST_RELEASE = "10.0"
_SLOT_SIZE = ("TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs")
# Busy ones too. A GPU leaves AvailableGPUs some seconds before the collector hears of the slot that took it.
_ALL_GPUS = 'eval(strcat("{GPUs_", join(",GPUs_", split(replaceAll("[^A-Za-z0-9, ]", AssignedGPUs, "_"))), "}"))'
# GPUs_DeviceName is there only if all GPUs of the slot have one name.
_GPU_NAMES = 'GPUs_DeviceName ?: join(",", evalInEachContext(DeviceName ?: "", AvailableGPUs))'
_MOST_SLOTS = 20_000
_SIZES_SECONDS = 600


class HTCondorScheduler(Scheduler):
    settings: HTCondorSettings
    title = "HTCondor"
    takes_proxy = runs_containers = True
    enforces_walltime = False  # the schedd checks it only now and then, and a site can turn that off

    def __init__(
        self, settings: HTCondorSettings, transport: Transport, client: Client, spool: Spool | None = None
    ) -> None:
        super().__init__(settings, transport)
        self.client = client
        self._spool = spool
        self._sizes: set[Resources] = set()
        self._sizes_until = -math.inf

    @property
    def workflows(self) -> Dagman:
        return Dagman(self.transport)

    @property
    def shares_files(self) -> bool:
        return not (self.settings.file_transfer or self.settings.spool)

    def may_transfer(self, spec: JobSpec) -> bool:
        options = map(canonical, (*self.settings.defaults.options, *self.options_of(spec)))
        return bool(spec.container) or not self.shares_files or "should_transfer_files" in options

    async def version(self) -> str:
        version = await self.client.version()
        check_release("HTCondor", version, _OLDEST_RELEASE)
        await self._ask_for_nothing()
        await history.newest(self.client, None)
        return f"HTCondor {version}"

    async def _ask_for_nothing(self) -> Answer:
        """Shows that the schedd answers, and the time."""
        return await self.client.query(None, constraints.NO_JOB, ads.STATUS, factories=True)

    def handle_for(self, job_id: str) -> JobHandle:
        if not (match := re.fullmatch(r"0*([1-9]\d{0,9})(?:\.0*(\d{1,10}))?", job_id.strip(), re.ASCII)):
            raise InvalidInput(f"{job_id!r} is not an HTCondor job id, such as 12 or 12.0.")
        return JobHandle(handles.SCHEDULER, ".".join(filter(None, match.groups())))

    async def max_array_size(self) -> int:
        configured = await self.client.setting("MAX_JOBS_PER_SUBMISSION") or ""
        return min(int(configured) if configured.isdigit() else _DEFAULT_MAX_JOBS, MAX_JOBS_PER_SUBMISSION)

    async def render(self, submission: Submission) -> Rendered:
        settings = with_proxy(self.settings, submission.proxy)
        if gpu_type := submission.spec.resources.over(settings.defaults.resources).gpu_type:
            await self._check_gpu_type(gpu_type)
        if submission.spec.kind is Kind.DAG_FILE:
            return await dag_render.render(submission, settings, self.transport)
        if submission.avoid_nodes and not await self._has_other_machine(submission.avoid_nodes):
            submission = replace(submission, avoid_nodes=())
        includes: dict[str, str] = {}
        while len(includes) <= _MOST_INCLUDES:
            renderer = Renderer(submission, settings, includes)
            rendered = await asyncio.to_thread(renderer.render)
            if not (paths := sorted(renderer.unread_includes)):
                return rendered
            contents = await files.read(self.transport, [files.Slice(path, 0, LONGEST_INCLUDE) for path in paths])
            includes |= {path: to_text(each.data) if each else "" for path, each in zip(paths, contents, strict=True)}
        raise InvalidInput(f"{submission.source_name} includes more than the limit of {_MOST_INCLUDES} files.")

    async def _check_gpu_type(self, gpu_type: str) -> None:
        """A pool that shows no machine may get them on demand."""
        with contextlib.suppress(Outage):
            if await self.client.has_machine(f"countMatches({requests.device_is(gpu_type)}, {_ALL_GPUS}) > 0"):
                return
            if await self.client.has_machine("true"):
                slots = await self.client.machines("TotalSlotGPUs > 0", [_GPU_NAMES], limit=_MOST_SLOTS)
                found = {name for slot in slots for name in slot.get(_GPU_NAMES, "").split(",") if name}
                names = ", ".join(sorted(found))
                raise InvalidInput(
                    f"No GPU in the pool is of type {gpu_type!r}. It has {names or 'none with a name'}. To wait for a "
                    "machine that is yet to join, give gpus as a number, and require_gpus in options."
                )

    async def _has_other_machine(self, nodes: Sequence[str]) -> bool:
        try:
            return await self.client.has_machine(f"!member(Machine, {{{', '.join(map(quoting.literal, nodes))}}})")
        except Outage:
            return True  # the requirement lapses by itself

    async def submit_held(self, rendered: Rendered) -> JobHandle:
        submission = rendered.submission
        members = await self.client.submit(rendered)
        clusters = {constraints.cluster_of(member) for member in members}
        handle = handles.describe(await self._new_ads(submission, clusters)).only(members)
        if len(members) > MAX_JOBS_PER_SUBMISSION:  # a factory, which condor_submit does not count
            await self.client.act(handle.cluster, Action.REMOVE, list(map(str, clusters)), "too many jobs")
            raise SubmitRefused(f"That queues {len(members)} jobs, and the limit is {MAX_JOBS_PER_SUBMISSION}.")
        native = {**handle.native, **await self._history_bound(handle)}
        return replace(handle, user_hold=rendered.user_hold, native=native)

    async def _new_ads(self, submission: Submission, clusters: set[int]) -> Sequence[Ad]:
        """Which schedd took the jobs is the site's choice, and only their ads tell."""
        constraint = f"{constraints.key_starts_with(submission.key)} && {constraints.in_clusters(clusters)}"
        constraint += " && (ProcId =?= undefined || ProcId < 1)"
        unseen = f"HTCondor accepted cluster {min(clusters)}, but does not show it"
        try:
            # A factory may have no job yet.
            for schedd, factories in ((None, False), (None, True), (ANY_SCHEDD, True)):
                if found := (await self.client.query(schedd, constraint, handles.ATTRIBUTES, factories=factories)).ads:
                    return found
        except Outage as outage:  # never AccessDenied, which would say that no job was made
            raise Outage(f"{unseen}: {outage}") from outage
        raise Outage(unseen)

    async def _history_bound(self, handle: JobHandle) -> dict[str, str]:
        try:
            newest = await history.newest(self.client, handle.cluster)
        except Outage:
            return {}  # scans then end at the client's own bound
        if newest is None or constraints.cluster_of(newest) in constraints.clusters_of([handle]):
            return {}
        return {handles.HISTORY_BOUND: newest}

    async def find(self, key_prefix: str) -> list[JobHandle]:
        constraint = constraints.key_starts_with(key_prefix)
        answer = await self.client.query(None, constraint, handles.ATTRIBUTES, factories=True, only_mine=True)
        return await asyncio.to_thread(handles.from_ads, answer.ads)

    async def query(self, handles: Sequence[JobHandle]) -> Snapshot:
        clocks = []

        async def ask(schedd: str | None, asked: Sequence[JobHandle]) -> list[dict[str, JobStatus]]:
            now, statuses = await self._query(schedd, asked)
            clocks.append(now)
            return statuses

        statuses = await per_group(handles, ask)
        if not clocks:
            clocks.append((await self._ask_for_nothing()).now)
        return Snapshot(max(clocks), statuses)

    async def _query(self, schedd: str | None, asked: Sequence[JobHandle]) -> tuple[float, list[dict[str, JobStatus]]]:
        factories = any(map(handles.may_be_factory, asked))
        answer = await self.client.query(schedd, constraints.for_handles(asked), ads.STATUS, factories=factories)
        stranded = {}
        if self._spool:
            stranded = await self._spool.stranded(schedd, asked, answer)
            answer = await self._spool.collect(schedd, asked, answer)

        def read() -> tuple[float, list[dict[str, JobStatus]]]:
            now = float(max((ad["ServerTime"] for ad in answer.ads if "ServerTime" in ad), default=answer.now))
            return now, handles.statuses(answer.ads, asked, now, stranded)

        now, statuses = await asyncio.to_thread(read)
        if waiting := {ads.job_id(ad) for ad in answer.ads if ads.waits_for_a_machine(ad, now)}:
            await asyncio.to_thread(_add_shortfalls, statuses, waiting, await self._machine_sizes())
        return now, statuses

    async def _machine_sizes(self) -> set[Resources]:
        """They only help to say why a job waits, so a pool that does not list them has none."""
        if self._sizes_until < time.monotonic():
            self._sizes_until = time.monotonic() + _SIZES_SECONDS
            with contextlib.suppress(Outage):
                found = await self.client.machines("DynamicSlot =!= true", _SLOT_SIZE, limit=_MOST_SLOTS)
                self._sizes = set(map(_size_of, found)) if len(found) < _MOST_SLOTS else set()
        return self._sizes

    async def history(self, handles: Sequence[JobHandle]) -> Sequence[Statuses]:
        statuses = await per_group(handles, lambda schedd, asked: history.final_statuses(self.client, schedd, asked))
        await history.add_from_events(self.transport, handles, statuses)
        return statuses

    async def cancel(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        return await self._control(handles, lambda control: control.cancel(reason))

    async def hold(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        return await self._control(handles, lambda control: control.hold(reason))

    async def release(self, handles: Sequence[JobHandle]) -> list[ActionResult]:
        if self._spool:
            for schedd in {handle.cluster for handle in handles}:
                await self._spool.send(schedd, [handle for handle in handles if handle.cluster == schedd])
        return await self._control(handles, Control.release)

    async def hand_over(self, handle: JobHandle) -> None:
        await Control(self.client, handle.cluster, [handle]).hand_over()

    async def edit(self, handles: Sequence[JobHandle], resources: Resources) -> list[ActionResult]:
        expressions = requests.as_edits(resources)
        return await self._control(handles, lambda control: control.edit(expressions))

    async def give_proxy(self, handles: Sequence[JobHandle], path: str, expires: float) -> list[ActionResult]:
        return await self._control(handles, lambda control: control.give_proxy(path, int(expires)))

    async def _control(
        self, chosen: Sequence[JobHandle], act: Callable[[Control], Awaitable[list[ActionResult]]]
    ) -> list[ActionResult]:
        async def on(schedd: str | None, asked: Sequence[JobHandle]) -> list[list[ActionResult]]:
            results = iter(await act(Control(self.client, schedd, asked)))
            return [[next(results) for _ in handle.members] for handle in asked]

        return [result for results in await per_group([h for h in chosen if h.members], on) for result in results]

    async def close(self) -> None:
        await self.client.close()


def _size_of(slot: Ad) -> Resources:
    cpus, memory, gpus = (int(each) if isinstance(each, int | float) else 0 for each in map(slot.get, _SLOT_SIZE))
    return Resources(cpus=cpus, memory=memory, gpus=gpus)


def _add_shortfalls(statuses: Sequence[dict[str, JobStatus]], waiting: set[str], sizes: Collection[Resources]) -> None:
    """The jobs stay queued: many pools get their machines on demand, or lend jobs to other pools."""
    beyond = cache(lambda asked: replace(asked, disk=None).beyond(sizes, "slot now in the pool"))
    for known in statuses:
        for job in waiting.intersection(known):
            if known[job].state is State.QUEUED and (unmet := beyond(known[job].requested)):
                known[job] = replace(known[job], reason=f"no slot can match: {unmet}")
