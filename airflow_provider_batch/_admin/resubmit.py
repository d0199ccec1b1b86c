"""``resubmit``: a waiting job is edited and released, and a finished one is submitted anew."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_provider_batch._admin import search
from airflow_provider_batch._admin.submit_anew import resubmit_dag, submit_anew
from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.spec import Kind
from airflow_provider_batch._model.status import ActionResult, JobStatus, ResubmitResult, State
from airflow_provider_batch._site import control
from airflow_provider_batch._site.batcher import all_or_none
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.job_files import stored_spec

_SUBMITS_AT_ONCE = 4


@dataclass
class _Job:
    """
    :param given: what the caller named
    :param ours: the whole submission with its directory; for a bare id, each of ours that has had that id
    """

    given: JobHandle
    statuses: list[JobStatus]
    ours: list[JobHandle]
    result: ResubmitResult | None = None

    def answer(self, ok: bool, detail: str, handle: JobHandle | None = None) -> None:
        self.result = ResubmitResult(control.name_of(self.given), ok, detail, (handle or self.given).to_json())

    def members(self, *states: State) -> list[str]:
        return [status.job_id for status in self.statuses if status.state in states]


async def resubmit(
    site: Site, handles: Sequence[JobHandle], dag_nodes: Sequence[str] | None, asked: Resources, log: Log
) -> list[ResubmitResult]:
    resources, warnings = asked.clamp(site.settings.limits)
    for warning in warnings:
        log.warning("%s", warning)
    found = iter(await search.by_id(site, [handle for handle in handles if handle.directory is None]))
    jobs = [
        _Job(handle, statuses, [handle] if handle.directory else next(found))
        for handle, statuses in zip(handles, await control.statuses(site, handles), strict=True)
    ]
    turns = asyncio.Semaphore(_SUBMITS_AT_ONCE)

    async def settle_unless_waiting(job: _Job) -> None:
        try:
            await _settle_unless_waiting(site, job, dag_nodes, resources, turns, log)
        except BatchError as error:
            job.answer(False, str(error))

    await all_or_none(map(settle_unless_waiting, jobs))
    waiting = [job for job in jobs if job.result is None]
    try:
        await _edit_and_release(site, waiting, resources)
    except BatchError as error:  # the caller must still learn of the jobs that were submitted
        for job in waiting:
            job.answer(False, str(error))
    results = [job.result for job in jobs if job.result]
    return [replace(each, detail="; ".join([each.detail, *warnings])) if each.ok else each for each in results]


async def _settle_unless_waiting(
    site: Site, job: _Job, dag_nodes: Sequence[str] | None, resources: Resources, turns: asyncio.Semaphore, log: Log
) -> None:
    ours = job.ours[0] if len(job.ours) == 1 else None
    spec = await stored_spec(site, ours) if ours else None
    if ours and spec and spec.kind is Kind.DAG_FILE:
        async with turns:
            handle = await resubmit_dag(site, ours, dag_nodes, resources, log)
        job.answer(True, f"its DAG goes on as job {control.name_of(handle)}", handle)
    elif dag_nodes is not None:
        raise InvalidInput("dag_nodes is only for a job that was submitted with dag_file")
    elif job.members(State.QUEUED, State.HELD):
        return
    elif job.members(State.RUNNING):
        raise InvalidInput(f"job {_some(job.members(State.RUNNING))} is running. Hold or cancel it first")
    elif len(job.ours) > 1:
        raise InvalidInput(
            f"several jobs have had this id: {_some([str(each.directory) for each in job.ours])}. Give its handle"
        )
    elif ours and search.is_of_a_tree(ours):
        raise InvalidInput("it has finished, and belongs to a job tree or an array. Clear its row in Airflow instead")
    elif ours is None or spec is None:
        raise InvalidInput(
            "it is not in the queue, and no job directory of this connection has its spec. "
            "For a job of a tree or an array, clear its row in Airflow"
        )
    else:
        async with turns:
            handle, detail = await submit_anew(site, ours, job.given, spec.with_resources(resources), log)
        job.answer(True, detail, handle)


async def _edit_and_release(site: Site, jobs: Sequence[_Job], resources: Resources) -> None:
    if not jobs:
        return
    chosen = [job.given.only(job.members(State.QUEUED, State.HELD)) for job in jobs]
    edits = await site.scheduler.edit(chosen, resources) if resources.given() else []
    unedited = {each.job_id for each in edits if not each.ok}  # these stay held, rather than run with the old request
    held = [job.given.only(each for each in job.members(State.HELD) if each not in unedited) for job in jobs]
    held = [handle for handle in held if handle.members]
    releases = await site.scheduler.release(held) if held else []
    refusals = {each.job_id: each for each in (*edits, *releases) if not each.ok}
    for job in jobs:
        faults = [refusals[member] for member in job.members(State.QUEUED, State.HELD) if member in refusals]
        faults += [ActionResult(member, False, "it is running") for member in job.members(State.RUNNING)]
        faults += [
            ActionResult(member, False, "it has ended, and can be submitted anew once the others have")
            for member in job.members(State.FAILED, State.CANCELLED, State.LOST)
        ]
        steps = ["edited"] * bool(edits) + ["released"] * bool(job.members(State.HELD))
        detail = "; ".join(f"{each.job_id}: {each.detail}" for each in faults[:5])
        job.answer(not faults, detail or " and ".join(steps) or "it is queued already")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
