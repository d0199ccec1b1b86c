"""``resubmit``: a waiting job is edited and released, and a finished one is submitted anew."""

from __future__ import annotations

import asyncio
import json
import os
import tempfile
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from airflow_provider_batch._admin import search
from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._jobs.finish import examine_all
from airflow_provider_batch._jobs.ledger import ReplacementLedger
from airflow_provider_batch._jobs.refusals import waiting_here
from airflow_provider_batch._jobs.submit import Order, release, submit
from airflow_provider_batch._jobs.watch import next_after
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.dag import Resumption
from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.spec import JobSpec, Kind
from airflow_provider_batch._model.status import ActionResult, JobStatus, ResubmitResult, State
from airflow_provider_batch._model.stored import decode
from airflow_provider_batch._model.text import local_path, to_bytes, to_text
from airflow_provider_batch._site import control
from airflow_provider_batch._site.batcher import all_or_none
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import user_file
from airflow_provider_batch._staging.job_files import stored_spec
from airflow_provider_batch._staging.user_file import MAX_FILE_BYTES
from airflow_provider_batch._transport.files import Slice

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
    site: Site,
    handles: Sequence[JobHandle],
    dag_nodes: Sequence[str] | None,
    asked: Resources,
    log: Log,
    *,
    only_waiting: bool = False,
) -> list[ResubmitResult]:
    """:param only_waiting: the caller means to edit jobs that wait, so one that has ended meanwhile is refused"""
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
            if only_waiting and all(status.state.is_final for status in job.statuses):
                raise InvalidInput("it has ended meanwhile, so nothing was done")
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
            handle = await resubmit_dag(site, ours, spec, dag_nodes, resources, log)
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
        is_alone = len(job.members(*State)) == 1  # the answer has its id already
        detail = "; ".join(each.detail if is_alone else f"{each.job_id}: {each.detail}" for each in faults[:5])
        job.answer(not faults, detail or " and ".join(steps) or "it is queued already")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


async def submit_anew(
    site: Site, old: JobHandle, named: JobHandle, spec: JobSpec, log: Log, resumption: Resumption | None = None
) -> tuple[JobHandle, str]:
    """
    Return the job that replaces ``old``, and what was done.

    :param named: what the caller asked for, which may be only some jobs of ``old``
    """
    await site.check_reaches(old)
    is_free = await replacements.read(site, old) is None
    if is_free and (done := await _submit(site, old, named, spec, log, resumption)):
        return done
    if handle := await next_after(site, old, log):
        handle = replace(handle, outputs=named.outputs)
        return handle, f"it had been resubmitted already, as job {control.name_of(handle)}, which is left as it is"
    if await replacements.read(site, old):
        raise InvalidInput("its task has gone on to a new attempt. Resubmit the job of that one")
    raise InvalidInput(f"the new job could not be recorded in {old.directory}, so it was cancelled")


async def _submit(
    site: Site, old: JobHandle, named: JobHandle, spec: JobSpec, log: Log, resumption: Resumption | None
) -> tuple[JobHandle, str] | None:
    """None if someone else has written the replacement record first."""
    if spec.inputs:  # this spec comes from the cluster, which must not choose what we read here
        raise InvalidInput("its inputs are on the worker that submitted it. Clear its task, or submit its spec again")
    names = (job_directory.DESCRIPTION, job_directory.SCRIPT)
    contents = await site.read([Slice(f"{old.directory}/{name}", 0, MAX_FILE_BYTES) for name in names])
    description, script = (to_text(each.data) if each else "" for each in contents)
    spec, note = await _narrowed(site, old, named, spec, script, log)
    owner = decode(Owner, json.loads(description)["owner"])
    with tempfile.TemporaryDirectory(prefix="airflow-batch-") as scratch:
        if spec.local_file:  # we use the copy that was uploaded, for the same reason
            copy = os.path.join(scratch, os.path.basename(spec.local_file))
            await asyncio.to_thread(Path(local_path(copy)).write_bytes, to_bytes(script))
            spec = replace(spec, **{f"local_{spec.kind}": copy})  # type: ignore[arg-type]
        key = new_key(site.settings.deployment, owner, 0)
        order = Order(spec, owner, key, resumption=resumption, may_be_unwatched=True)
        ledger = ReplacementLedger(site, old)
        if (handle := await submit(site, order, ledger, log, may_wait=False)) is None:
            return None
    await waiting_here(lambda: release(site, handle, ledger, log, is_fresh=not ledger.refusals.texts), log)
    return replace(handle, outputs=named.outputs), f"submitted anew as job {control.name_of(handle)}{note}"


async def _narrowed(
    site: Site, old: JobHandle, named: JobHandle, spec: JobSpec, script: str, log: Log
) -> tuple[JobSpec, str]:
    """Leave out the jobs that succeeded, where that is possible. All others go, or a waiting task would miss them."""
    [statuses] = await control.statuses(site, [old])
    if unfinished := [status.job_id for status in statuses if not status.state.is_final]:
        raise InvalidInput(f"job {unfinished[0]}, of the same submission, has not finished")
    if len(statuses) == 1:
        return spec, ""
    if old.wrapped:
        statuses = [each.judgement.status for each in await examine_all(site, statuses, spec.rules, log)]
    failed = sorted(index_of(each.job_id) for each in statuses if verdict_of(each, spec.rules) is not Verdict.SUCCESS)
    if len(failed) in (0, len(statuses)):
        why_all = "none of them failed" if not failed else "all of them failed"
    elif spec.kind is Kind.SUBMIT_FILE:
        why_all = "a submit file can only be queued as a whole"
    elif isinstance(narrowed := site.scheduler.narrowed(spec, script, failed), str):
        why_all = narrowed
    elif control.name_of(named) != old.job_id and index_of(control.name_of(named)) not in failed:
        raise InvalidInput(f"it succeeded, and others of its array did not. Resubmit {old.job_id} to run those again")
    else:
        return narrowed, f", with the {len(failed)} of its {len(statuses)} jobs that did not succeed"
    if control.name_of(named) != old.job_id and len(failed) != len(statuses):
        raise InvalidInput(f"{why_all}. Resubmit {old.job_id} to run all {len(statuses)} jobs again")
    return spec, f", with all its {len(statuses)} jobs: {why_all}"


async def resubmit_dag(
    site: Site, handle: JobHandle, spec: JobSpec, dag_nodes: Sequence[str] | None, resources: Resources, log: Log
) -> JobHandle:
    """
    Start a new DAGMan job that reruns ``dag_nodes`` and their descendants with ``resources``, and return its handle.

    None stands for the nodes that failed. Any other node that is not done runs too, with the request that it had.
    """
    name = f"Job {control.name_of(handle)}"
    await site.check_reaches(handle)
    if replacement := await next_after(site, handle, log):
        raise InvalidInput(
            f"{name} has been resubmitted already, as job {control.name_of(replacement)}. Name that one."
        )
    [statuses] = await control.statuses(site, [handle])
    if not all(status.state.is_final for status in statuses):
        raise InvalidInput(f"{name} is a DAG that still runs. Cancel it, or let it end, before resubmitting its nodes.")

    def read(path: str) -> Awaitable[str]:
        return user_file.read_remote(site, path, "dag_file")

    spec, resumption = await site.scheduler.workflows.resume(handle, spec, dag_nodes, resources, read)
    replacement, _ = await submit_anew(site, handle, handle, spec, log, resumption)
    return replacement
