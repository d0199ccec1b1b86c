"""The buttons. A press holds only for the job and the state that its user saw."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fastapi import HTTPException

from airflow_provider_batch._admin.resubmit import resubmit
from airflow_provider_batch._jobs import presses
from airflow_provider_batch._jobs.presses import Press
from airflow_provider_batch._jobs.stop import StopReason, stop
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import ActionResult
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree import lifecycle
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch.ui._jobs import UNDER_WAY, Job
from airflow_provider_batch.ui._subject import Missing, Subject, Subjects

Action = Literal["cancel", "hold", "release", "resubmit"]

_MAX_DETAILS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Wish:
    """``job_id`` and ``state`` select nothing: they are what the user saw, and must still be true."""

    action: Action
    user: str
    resources: Resources
    node: int | None
    job_id: str | None
    state: str | None


async def carry_out(subjects: Subjects, subject: Subject, wish: Wish) -> tuple[bool, str]:
    """Whether it worked, and what there is to say."""
    node, press = subject.node_for(wish.node), Press(wish.action, wish.user, time.time())
    try:
        if subject.journal and node is None:
            results = await _on_all(subject.journal, wish, press)
        else:
            if wish.state:
                subjects.note_action(subject.site)
            job = _as_seen(await subjects.jobs(subject, node), wish)
            results = await _on_jobs(subject.site, [job.handle], [job.directory], wish, press)
    finally:
        subjects.note_action(subject.site)
    telling = [each for each in results if not each.ok] or results
    details = [f"Job {each.job_id}: {each.detail}" for each in telling if each.detail][:_MAX_DETAILS]
    return all(each.ok for each in results), "; ".join(details)


def _as_seen(jobs: Sequence[Job], wish: Wish) -> Job:
    if not jobs or (job := jobs[-1]).spec is None:
        raise Missing("This task instance has no job on the site.")
    if job.place is not None:
        raise InvalidInput("It ran in a pilot, and has no job of its own.")
    if (name := control.name_of(job.handle)) != wish.job_id:
        raise HTTPException(409, f"The latest job is {name}, so nothing was done.")
    is_vague = "submitted" in (wish.state, job.state) or wish.state not in UNDER_WAY
    is_the_same = (wish.state in UNDER_WAY) != job.is_over if is_vague else wish.state == job.state
    if wish.state and not is_the_same:
        raise HTTPException(409, f"Job {name} was {wish.state}, and its state is now {job.state}. Nothing was done.")
    return job


async def _on_all(journal: Journal, wish: Wish, press: Press) -> Sequence[ActionResult]:
    if wish.action == "resubmit":
        raise InvalidInput("Choose the node to resubmit.")
    if wish.action == "cancel":
        return await lifecycle.cancel_all(journal, press.words)
    handles = lifecycle.open_jobs(journal.state)
    return await _on_jobs(journal.site, handles, [str(each.directory) for each in handles], wish, press)


async def _on_jobs(
    site: Site, handles: Sequence[JobHandle], directories: Sequence[str], wish: Wish, press: Press
) -> Sequence[ActionResult]:
    await presses.leave(site, directories, press)  # first, since the job's watcher may be quick
    results: Sequence[ActionResult] = ()
    try:
        if wish.action == "cancel":
            results = await stop(site, handles, StopReason.REQUESTED, press.words)
        elif wish.action == "hold":
            results = await control.hold(site, handles, press.words)
        elif wish.action == "release":
            results = await control.release(site, handles)
        else:
            results = await resubmit(site, handles, None, wish.resources, log, only_waiting=wish.state in UNDER_WAY)
    finally:
        if not any(each.ok for each in results):
            await presses.leave(site, directories, None)
    return results
