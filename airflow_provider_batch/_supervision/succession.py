"""What a task's new try does about the job of the try before: adopt it, or see it gone and start anew."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from airflow_provider_batch._model.attempt import Attempt, Try
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import new_key
from airflow_provider_batch._model.outcome import escalated, failed_nodes
from airflow_provider_batch._model.resources import format_amount
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.secrets import Secrets
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import State
from airflow_provider_batch._supervision import control, inventory, submitting, successors
from airflow_provider_batch._supervision.log import Log
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._supervision.stop import (
    StopReason,
    stop,
    stop_by_key,
)
from airflow_provider_batch._supervision.submit_retries import Later
from airflow_provider_batch._supervision.watch import watch

# How long a worker waits for a cancelled job to go, before it gives up its slot.
_RETIRE_SECONDS = 15
_MAX_EARLIER = 50


def first_attempt(settings: Settings, spec: JobSpec, this: Try) -> Attempt:
    key = new_key(settings.deployment, this.owner, this.number)
    return Attempt(settings.conn_id, key, fingerprint=spec.fingerprint(), begun_at=time.time(), **this.marks)


async def is_retry_of(site: Site, previous: Attempt, this: Try, spec: JobSpec) -> bool:
    """Neither a clear nor a change of spec or connection came between."""
    if previous.conn_id != site.settings.conn_id or this.follows_a_clear_of(previous):
        return False
    if previous.fingerprint == spec.fingerprint():
        return True
    # Another release, or another Python, may have made another fingerprint of the same function.
    submitted = await inventory.stored_spec(site, previous.handle) if previous.handle and spec.is_function else None
    if submitted is None:
        return False
    wanted = await submitting.with_image_resolved(site, spec.with_resources(previous.raised))
    return submitted.fingerprint() == wanted.fingerprint()


async def review(site: Site, previous: Attempt, spec: JobSpec, log: Log, secrets: Secrets) -> Attempt:
    """The previous attempt, with the outcome of its job, or of the job that has replaced it, if that has ended."""
    handle = previous.handle
    if handle is None or previous.abandoned or (previous.outcome and previous.outcome.verdict is not Verdict.RETRY):
        return previous
    latest = (await successors.line_of(site, handle))[-1]
    if previous.outcome and (latest is handle or successors.is_of(latest, previous.outcome.status)):
        return previous
    previous = replace(previous, outcome=None)
    await site.check_reaches(latest)
    [statuses] = await control.statuses(site, [latest])
    if all(each.state.is_final and not (each.state is State.LOST and spec.rules.wait_when_lost) for each in statuses):
        return replace(previous, outcome=await watch(site, handle, spec.rules, log, secrets))
    return previous


def is_adoptable(previous: Attempt) -> bool:
    has_failed = previous.outcome is not None and previous.outcome.verdict is Verdict.RETRY
    return previous.handle is not None and not previous.abandoned and not has_failed


async def retire(site: Site, previous: Attempt, log: Log) -> None:
    """Return only when no job of the previous attempt can run any more."""
    handle = previous.handle
    if handle and (previous.outcome is None or previous.outcome.status.state is State.LOST):
        await site.check_reaches(handle)
        await _see_gone(site, handle, log)
    if handle and (resubmitted := await successors.close_line(site, handle)):
        await _see_gone(site, resubmitted[-1], log)
    if previous.may_have_copies:
        await stop_by_key(site, [previous.key], StopReason.HELD_COPY)


async def _see_gone(site: Site, handle: JobHandle, log: Log) -> None:
    name = f"{site.scheduler.title} job {control.name_of(handle)}"
    log.info("Making sure that %s, from an earlier try, is gone", name)
    [result] = await stop(site, [handle], StopReason.REPLACED)

    async def is_gone() -> bool:
        [statuses] = await control.statuses(site, [handle])
        return all(status.state.is_final for status in statuses)

    await wait_until_gone(site, is_gone, f"{name} has not ended yet. {result.detail}".strip())


async def wait_until_gone(site: Site, is_gone: Callable[[], Awaitable[bool]], why_later: str) -> None:
    """Give cancelled jobs a short while to end, and raise ``Later`` if they need more."""
    deadline = time.monotonic() + _RETIRE_SECONDS
    while not await is_gone():
        if time.monotonic() > deadline:
            raise Later(_RETIRE_SECONDS, why_later)
        await asyncio.sleep(min(2, site.settings.poll_interval))


def successor(
    previous: Attempt, fresh: Attempt, spec: JobSpec, settings: Settings, log: Log, *, is_retry: bool
) -> Attempt:
    """The attempt after a retired one. A retry learns from the failure; a clear starts from the spec."""
    directories = (
        (*previous.earlier, previous.directory) if previous.handle and previous.directory else previous.earlier
    )
    fresh = replace(fresh, earlier=directories[-_MAX_EARLIER:])
    if not is_retry:
        return fresh
    setbacks = previous.outcome.setbacks if previous.outcome else ()
    raised, warnings = escalated(spec.with_resources(previous.raised), setbacks).clamp(settings.limits)
    for warning in warnings:
        log.warning("%s", warning)
    for name, amount in raised.given().items():
        log.info("The last job ran out of %s, so this one asks for %s", name, format_amount(name, amount))
    avoid_nodes = tuple(dict.fromkeys((*previous.avoid_nodes, *failed_nodes(setbacks))))
    return replace(fresh, raised=raised.over(previous.raised), avoid_nodes=avoid_nodes)
