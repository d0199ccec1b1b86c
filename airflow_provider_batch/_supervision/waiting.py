"""Submitting and waiting for a caller that is not an operator, and so can simply block."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from airflow_provider_batch._model.errors import BadResult
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import JobStatus
from airflow_provider_batch._supervision import inventory, successors
from airflow_provider_batch._supervision.control import name_of
from airflow_provider_batch._supervision.job_run import JobRun, spoilt
from airflow_provider_batch._supervision.log import Log
from airflow_provider_batch._supervision.outputs import NotFetched, fetch_outputs
from airflow_provider_batch._supervision.results import read_result
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._supervision.stop import StopReason
from airflow_provider_batch._supervision.submit_retries import Later
from airflow_provider_batch._supervision.watch import watch


async def submit(run: JobRun, log: Log) -> JobHandle:
    try:
        while True:
            try:
                return replace(await run.start(), outputs=run.destinations)
            except Later as later:
                log.warning("%s", later)
                await asyncio.sleep(later.seconds)
    except asyncio.CancelledError:
        await run.abandon(StopReason.INTERRUPTED)
        raise


async def wait(site: Site, handle: JobHandle, log: Log) -> JobStatus:
    """Apply the rules that the job was submitted with. A job that is not ours is only watched."""
    spec = await site.patiently(lambda: inventory.stored_spec(site, handle), log)
    outcome = await watch(site, handle, spec.rules if spec else Rules(watch_only=True), log)
    result = None
    if outcome.verdict is Verdict.SUCCESS:
        try:
            result = await site.patiently(lambda: read_result(site, handle, outcome), log)
            await site.patiently(lambda: fetch_outputs(site, handle.outputs, handle, log, outcome.status), log)
        except (BadResult, NotFetched) as error:
            outcome = spoilt(outcome, error)
    if outcome.verdict is not Verdict.SUCCESS:
        log.warning("%s", outcome.message)
    return standing_for(handle, replace(outcome.status, result=result))


def standing_for(handle: JobHandle, status: JobStatus) -> JobStatus:
    """One job's status under the name of its whole submission. That of a resubmitted job keeps its own name."""
    if not successors.is_of(handle, status):
        return status
    return replace(status, job_id=name_of(handle), directory=handle.directory or status.directory)
