"""The one place that cancels jobs. It takes a decision to get here: no error does."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from airflow_provider_batch._jobs import replacements, usage
from airflow_provider_batch._jobs.refusals import TryLater
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, try_prefixes
from airflow_provider_batch._model.status import ActionResult, Word
from airflow_provider_batch._site import control
from airflow_provider_batch._site.batcher import one_each
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.retry import LONGEST_SECONDS
from airflow_provider_batch._site.site import Site

_LONGEST_REASON = 200
_GONE_SECONDS = 15  # for which a worker waits for cancelled jobs to go, before it gives up its slot


class StopReason(Word):
    """Each value is what the log and the scheduler are told, unless the caller has more exact words."""

    STOPPED = "its task was stopped in Airflow"
    TIMED_OUT = "its task timed out"
    TASK_FAILED = "its task has failed for good"
    REPLACED = "its Airflow task was started anew"
    POLICY = "ended by Airflow"
    HELD_COPY = "a copy left by an interrupted submission"
    NOT_RELEASED = "it could not be released"
    INTERRUPTED = "whoever waited for it was interrupted"
    REQUESTED = "cancelled through Airflow"


async def stop(site: Site, handles: Sequence[JobHandle], why: StopReason, words: str = "") -> list[ActionResult]:
    """One result per handle. Stops from many tasks at once cost one query and one command."""
    return await site.together(_stop_all, [(handle, why, words or str(why)) for handle in handles])


async def _stop_all(site: Site, requests: list[tuple[JobHandle, StopReason, str]]) -> list[ActionResult]:
    handles = [handle for handle, *_ in requests]
    words = "; ".join(dict.fromkeys(words for *_, words in requests))[:_LONGEST_REASON]
    shown = (await site.scheduler.query(handles)).statuses
    results = await control.act_on_shown(handles, shown, lambda live: site.scheduler.cancel(live, words))
    # The policy's jobs are followed to their end. For the others, no caller should have to wait for a file.
    unwatched = [
        (handle, statuses)
        for (handle, why, _), statuses, own in zip(requests, shown, results, strict=True)
        if why is not StopReason.POLICY and all(each.ok for each in own)
    ]
    site.see_through(usage.record_unwatched(site, [each for each, _ in unwatched], [each for _, each in unwatched]))
    nothing_to_do = "already finished, or unknown"
    return [
        control.summarise(handle, own) if own else ActionResult(control.name_of(handle), True, nothing_to_do)
        for handle, own in zip(handles, results, strict=True)
    ]


@dataclass(frozen=True)
class Keys:
    """Selects jobs with no id and no file: those whose key starts with one of ``starts``, and that ``only`` takes."""

    starts: Collection[str]
    only: Callable[[str], bool] = bool

    async def find(self, site: Site) -> list[JobHandle]:
        starts = tuple(self.starts)
        found = await site.scheduler.find(os.path.commonprefix(starts)) if starts else []  # noqa: RUF071 (not paths)
        return [each for each in found if each.key and each.key.startswith(starts) and self.only(each.key)]


async def stop_by_key(site: Site, keys: Keys, why: StopReason, keep: Collection[str] = ()) -> None:
    """Cancel all these jobs, but those in ``keep``."""
    doomed = [each.only(job for job in each.members if job not in keep) for each in await keys.find(site)]
    if handles := [handle for handle in doomed if handle.members]:
        results = await site.scheduler.cancel(handles, str(why))
        check_stopped(one_each(results, sum(len(handle.members) for handle in handles)))
        if why is not StopReason.HELD_COPY:
            site.see_through(usage.record_unwatched(site, handles))


async def cancel_and_wait(site: Site, handles: Sequence[JobHandle], keys: Keys, log: Log) -> None:
    """Return only when none of these jobs, and none with such a key, can run any more. Raises ``TryLater`` too."""
    deadline, results, stopped = time.monotonic() + _GONE_SECONDS, None, []
    while live := await _unfinished(site, handles, keys):
        name = f"{site.scheduler.title} job {control.name_of(live[0])}" + f" (of {len(live)})" * (len(live) > 1)
        if results is None:
            log.info("Making sure that %s, from an earlier try, is gone", name)
            results = await stop(site, stopped := live, StopReason.REPLACED)
        elif time.monotonic() > deadline:
            refusal = next((each.detail for each in results if not each.ok), "")
            raise TryLater(_GONE_SECONDS, f"{name} has not ended yet. {refusal}".strip())
        else:
            await asyncio.sleep(min(2, site.settings.poll_interval))
    await usage.record_unwatched(site, list(dict.fromkeys([*handles, *stopped])), log=log)


async def see_unrecorded_gone(site: Site, owner: Owner, last_try: int, log: Log, *, had_entry: bool) -> None:
    """
    For a task whose entry in the state store is missing or damaged.

    A missing one mostly means that no try got as far as submitting. Without a ``deployment``, a job with the task's
    key may then be another Airflow's, so we only wait for it.
    """
    keys = Keys(try_prefixes(site.settings.deployment, owner, last_try))
    if had_entry or site.settings.deployment:
        await cancel_and_wait(site, [], keys, log)
    elif live := await keys.find(site):
        raise TryLater(
            LONGEST_SECONDS,
            f"{site.scheduler.title} job {control.name_of(live[0])} has this task's key, but the task has no record of "
            "it, so we wait for it to end. If it is ours, cancel it. If it is another Airflow's, give this connection "
            "a deployment extra",
        )


async def _unfinished(site: Site, handles: Sequence[JobHandle], keys: Keys) -> list[JobHandle]:
    shown = (await site.scheduler.query(handles)).statuses if handles else []
    live = [each for each, jobs in zip(handles, shown, strict=True) if not all(j.state.is_final for j in jobs.values())]
    known = {(each.key, each.job_id) for each in live}
    return live + [each for each in await keys.find(site) if (each.key, each.job_id) not in known]


async def stop_with_replacements(site: Site, handle: JobHandle, why: StopReason, words: str = "") -> ActionResult:
    """Cancel a job, and whatever has been resubmitted in its place."""
    [result] = await stop(site, [handle], why, words)
    jobs, unrecorded = await replacements.all_traces(site, handle)
    await stop_by_key(site, Keys(unrecorded), why)
    if len(jobs) > 1:
        [latest] = await stop(site, jobs[-1:], why, words)
        detail = f"it had been resubmitted as job {latest.job_id}: {latest.detail or 'cancelled'}"
        return ActionResult(result.job_id, result.ok and latest.ok, detail)
    return result


async def stop_task_job(site: Site, handle: JobHandle, why: StopReason, log: Log) -> None:
    """Raises ``Outage`` unless the scheduler has taken the cancellation."""
    log.warning("Cancelling %s job %s: %s", site.scheduler.title, control.name_of(handle), why)
    check_stopped([await stop_with_replacements(site, handle, why)])


def check_stopped(results: Sequence[ActionResult]) -> None:
    if refused := next((result for result in results if not result.ok), None):
        raise Outage(f"Job {refused.job_id} was not cancelled: {refused.detail}")
