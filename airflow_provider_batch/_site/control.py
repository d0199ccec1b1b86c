"""Looking at jobs and acting on them, in bulk. Ids get reused, so we act only on what the queue has just shown."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.status import ActionResult, JobStatus
from airflow_provider_batch._site.access import Access
from airflow_provider_batch._site.batcher import one_each
from airflow_provider_batch._site.tracker import Tracker, look

Act = Callable[[Sequence[JobHandle]], Awaitable[list[ActionResult]]]


def handle_of(site: Access, job: object) -> JobHandle:
    """From what a user has: a handle, an id, or the dict in a task's XCom ``job``."""
    if isinstance(job, Mapping) and "version" in job:
        handle = JobHandle.from_json(job)
        site.check_type(handle)
        return handle
    job_id = job.get("job_id") if isinstance(job, Mapping) else job
    if not isinstance(job_id, str | int):  # as a float, 12.10 would be 12.1
        raise InvalidInput(f"{job!r} is neither a job handle nor a job id. Write ids as strings.")
    return site.scheduler.handle_for(str(job_id).strip())


async def statuses(site: Access, handles: Sequence[JobHandle]) -> list[list[JobStatus]]:
    """Each handle's jobs as they are now. A missing job is looked for three times before it is called lost."""
    trackers = [Tracker(handle) for handle in handles]
    unsure = trackers
    while unsure:
        await look(site, unsure)
        if outage := next((tracker.outage for tracker in unsure if tracker.outage), None):
            raise outage
        if unsure := [tracker for tracker in unsure if not tracker.is_certain]:
            await asyncio.sleep(max(min(1, site.settings.poll_interval), site.scheduler.history_lag / 10))
    return [list(tracker.statuses.values()) for tracker in trackers]


async def act_on_unfinished(site: Access, handles: Sequence[JobHandle], act: Act) -> list[list[ActionResult]]:
    """For each handle, the result for each of its jobs that had not finished."""
    return await act_on_shown(handles, (await site.scheduler.query(handles)).statuses, act) if handles else []


async def act_on_shown(
    handles: Sequence[JobHandle], just_shown: Sequence[Mapping[str, JobStatus]], act: Act
) -> list[list[ActionResult]]:
    live = [
        handle.only(job for job, status in shown.items() if not status.state.is_final)
        for handle, shown in zip(handles, just_shown, strict=True)
    ]
    chosen = [handle for handle in live if handle.members]
    results = iter(one_each(await act(chosen) if chosen else [], sum(len(handle.members) for handle in chosen)))
    return [[next(results) for _ in handle.members] for handle in live]


async def hold(site: Access, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
    return await act_on_each(site, handles, lambda live: site.scheduler.hold(live, reason))


async def release(site: Access, handles: Sequence[JobHandle]) -> list[ActionResult]:
    return await act_on_each(site, handles, site.scheduler.release)


async def act_on_each(site: Access, handles: Sequence[JobHandle], act: Act) -> list[ActionResult]:
    """One result per handle, for an action that needs a job in the queue."""
    return [
        summarise(handle, own) if own else ActionResult(name_of(handle), False, "it has finished, or is unknown")
        for handle, own in zip(handles, await act_on_unfinished(site, handles, act), strict=True)
    ]


def summarise(handle: JobHandle, results: Sequence[ActionResult]) -> ActionResult:
    if len(results) == 1:
        return ActionResult(name_of(handle), results[0].ok, results[0].detail)
    refused = [f"{each.job_id}: {each.detail}" for each in results if not each.ok]
    return ActionResult(name_of(handle), not refused, "; ".join(refused[:5]))


def name_of(handle: JobHandle) -> str:
    """The id that people would type for a submission."""
    return handle.members[0] if len(handle.members) == 1 else handle.job_id


def submission_id(job_id: str) -> str:
    """``227`` for ``227_3``, and ``12`` for ``12.0``."""
    return re.split(r"[._]", job_id)[0]
