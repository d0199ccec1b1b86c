"""Submitting and waiting for a caller that is no operator, and so can simply block."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.delivery import hand_over, outputs_of
from airflow_provider_batch._jobs.finish import bad_result
from airflow_provider_batch._jobs.ledger import MemoryStore
from airflow_provider_batch._jobs.refusals import waiting_here
from airflow_provider_batch._jobs.replacements import standing_for
from airflow_provider_batch._jobs.stop import StopReason, stop
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import BadResult, Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.products import Delivery
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import JobStatus
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._site import control
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.job_files import describe_submission, new_directory, stored_spec
from airflow_provider_batch._staging.outputs import NotFetched
from airflow_provider_batch._staging.publishing import NotPublished


async def submit(run: JobRun, log: Log) -> JobHandle:
    try:
        return replace(await waiting_here(run.start, log), outputs=run.destinations)
    except asyncio.CancelledError:
        await run.stop(StopReason.INTERRUPTED)
        raise


async def wait(site: Site, handle: JobHandle, log: Log) -> JobStatus:
    """Apply the rules that the job was submitted with. A job that is not ours is only watched."""
    spec = await site.retry_outages(lambda: stored_spec(site, handle), log)
    outcome = await watch(site, handle, spec.rules if spec else Rules(watch_only=True), log)
    result = None

    async def deliver() -> Any:
        outputs = await outputs_of(site, spec, Owner(), handle, outcome, log)
        await hand_over(
            site, handle.outputs, spec.publish if spec else None, Owner(run_id=str(handle.key)), outputs, log
        )
        return Delivery.of(outputs, is_array=handle.array).value

    if outcome.verdict is Verdict.SUCCESS:
        try:
            result = await site.retry_outages(deliver, log)
        except (BadResult, NotFetched, NotPublished) as error:
            outcome = bad_result(outcome, error)
    if outcome.verdict is not Verdict.SUCCESS:
        log.warning("%s", outcome.message)
    return standing_for(handle, replace(outcome.status, result=result))


async def run(site: Site, spec: JobSpec, log: Log, settings_of: Callable[[str], Awaitable[Settings]]) -> Outcome:
    """Whatever interrupts this cancels the job, since no task and no ``reap`` ever would."""
    job = JobRun(site, spec, Try(Owner()), MemoryStore(), log, settings_of)
    handle = await submit(job, log)
    try:
        return await watch(site, handle, spec.rules, log)
    except BaseException:
        name = f"{site.scheduler.title} job {control.name_of(handle)}"
        try:
            [result] = await stop(site, [handle], StopReason.INTERRUPTED)
            fault = None if result.ok else result.detail
        except Outage as outage:
            fault = str(outage)
        if fault is None:
            log.warning("Cancelled %s", name)
        else:
            log.warning("%s may still be running. Use `airflow batch cancel`. %s", name, fault)
        raise


async def rehearse(settings: Settings, spec: JobSpec) -> Rendered:
    """What ``run`` would submit, but for the random part of its key. Nothing is written, not even ``work_dir``."""
    async with Site(settings, create=False) as site:
        owner = Owner()
        key = new_key(settings.deployment, owner, 0)
        directory = await new_directory(site, owner, key)
        return await site.scheduler.render(await describe_submission(site, spec, owner, key, directory))
