"""What a task's new try does about the job of the try before: adopt it, or see it gone and start anew."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._jobs.stop import (
    Keys,
    cancel_and_wait,
)
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model.attempt import Attempt, Try
from airflow_provider_batch._model.call import is_first_form_of
from airflow_provider_batch._model.dag import Resumption, is_dag
from airflow_provider_batch._model.errors import (
    Unreadable,
)
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.outcome import escalated, failed_nodes
from airflow_provider_batch._model.resources import format_amount
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.secrets import Secrets
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import State
from airflow_provider_batch._site import control
from airflow_provider_batch._site.log import Log, unless_damaged
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.job_files import stored_spec, with_image_resolved

_MAX_EARLIER = 50


async def is_retry_of(site: Site, previous: Attempt, this: Try, spec: JobSpec) -> bool:
    """Neither a clear nor a change of spec or connection came between."""
    if previous.conn_id != site.settings.conn_id or this.follows_a_clear_of(previous):
        return False
    if previous.fingerprint == spec.fingerprint():
        return True
    # Another release, or another Python, may have made another fingerprint of the same function.
    submitted = None
    with contextlib.suppress(Unreadable):
        submitted = await stored_spec(site, previous.handle) if previous.handle and spec.is_function else None
    if submitted is None:
        return False
    wanted = await with_image_resolved(site, spec.with_resources(previous.raised))
    if submitted.is_function and is_first_form_of(submitted.files, wanted.files):
        wanted = replace(wanted, files=submitted.files)
    return submitted.fingerprint() == wanted.fingerprint()


async def review(site: Site, previous: Attempt, spec: JobSpec, log: Log, secrets: Secrets) -> Attempt:
    """The previous attempt, with the outcome of its job, or of the job that has replaced it, if that has ended."""
    handle = previous.handle
    if handle is None or previous.is_stopped or (previous.outcome and previous.outcome.verdict is not Verdict.RETRY):
        return previous
    latest = handle
    with unless_damaged(log):
        latest = (await replacements.with_replacements(site, handle))[-1]
    if previous.outcome and (latest is handle or replacements.is_of(latest, previous.outcome.status)):
        return previous
    previous = replace(previous, outcome=None)
    [statuses] = await control.statuses(site, [latest])
    if not await site.sees(latest):
        if all(each.state is State.LOST for each in statuses):  # this may be another cluster, and the job alive
            await site.check_reaches(latest)
        log.warning(
            "The files of job %s are gone from %s, so it is replaced", control.name_of(latest), latest.directory
        )
        return replace(previous, is_stopped=True)
    if all(each.state.is_final and not (each.state is State.LOST and spec.rules.wait_when_lost) for each in statuses):
        return replace(previous, outcome=await watch(site, handle, spec.rules, log, secrets, for_task=True))
    return previous


def is_adoptable(previous: Attempt) -> bool:
    has_failed = previous.outcome is not None and previous.outcome.verdict is Verdict.RETRY
    return previous.handle is not None and not previous.is_stopped and not has_failed


async def see_gone(site: Site, previous: Attempt, log: Log) -> None:
    """Return only when no job of the previous attempt can run any more."""
    line: list[JobHandle] = []
    keys = [previous.key] * previous.may_have_copies
    if handle := previous.handle:
        site.check_type(handle)
        if not await site.sees(handle):
            log.warning("%s is not there. If it is on another cluster, its job may still be running.", handle.directory)
        line, unrecorded = await replacements.all_traces(site, handle, is_last=True)
        has_ended = previous.outcome and previous.outcome.status.state is not State.LOST
        line, keys = (line[1:], keys + unrecorded) if has_ended else (line, [previous.key, *unrecorded])
    await cancel_and_wait(site, line, Keys(keys), log)


def attempt_after(
    previous: Attempt, fresh: Attempt, spec: JobSpec, settings: Settings, log: Log, *, is_retry: bool
) -> Attempt:
    """The attempt after one that is gone. A retry learns from the failure; a clear starts from the spec."""
    directories = (
        (*previous.earlier, previous.directory) if previous.handle and previous.directory else previous.earlier
    )
    fresh = replace(fresh, earlier=directories[-_MAX_EARLIER:])
    if not is_retry:
        return fresh
    failures = previous.outcome.failures if previous.outcome else ()
    raised, warnings = escalated(spec.with_resources(previous.raised), failures).clamp(settings.limits)
    for warning in warnings:
        log.warning("%s", warning)
    for name, amount in raised.given().items():
        log.info("The last job ran out of %s, so this one asks for %s", name, format_amount(name, amount))
    avoid_nodes = tuple(dict.fromkeys((*previous.avoid_nodes, *failed_nodes(failures))))
    return replace(fresh, raised=raised.over(previous.raised), avoid_nodes=avoid_nodes)


async def resumption_after(site: Site, previous: Attempt) -> Resumption | None:
    """A retry and a clear alike go on from a DAG that did not end well. The renderer checks that it is the same DAG."""
    if previous.conn_id != site.settings.conn_id:
        return None
    if previous.handle is None:
        return previous.resumption
    if not is_dag(previous.handle) or (
        previous.outcome and previous.outcome.verdict in (Verdict.SUCCESS, Verdict.SKIP)
    ):
        return None
    latest = previous.handle
    with contextlib.suppress(Unreadable):
        latest = (await replacements.with_replacements(site, latest))[-1]
    return Resumption(latest.directory) if latest.directory else None
