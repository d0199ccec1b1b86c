"""Follows one submission to its end. A trigger and a waiting worker run the same code."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from functools import partial

from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._jobs.dagman import finish_dag
from airflow_provider_batch._jobs.finish import finish
from airflow_provider_batch._jobs.follow import Followed, Follower
from airflow_provider_batch._jobs.ledger import ReplacementLedger
from airflow_provider_batch._jobs.refusals import waiting_here
from airflow_provider_batch._jobs.submit import release
from airflow_provider_batch._jobs.usage import record_unwatched
from airflow_provider_batch._model.dag import is_dag
from airflow_provider_batch._model.errors import SubmitRefused
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.outcome import Outcome, most_telling
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.secrets import NO_SECRETS, Secrets
from airflow_provider_batch._model.status import Cause, Hold, JobStatus, State
from airflow_provider_batch._model.wording import count_states, describe, describe_usage
from airflow_provider_batch._site.batcher import all_or_none
from airflow_provider_batch._site.control import name_of
from airflow_provider_batch._site.log import Log, masked, unless_damaged
from airflow_provider_batch._site.site import Site

# Of a larger submission, the log has counts, and a line only for a job in trouble.
MAX_JOBS_TOLD_SINGLY = 20
_MAX_TROUBLES_TOLD = 100
_COUNT_SECONDS = 30


async def watch(
    site: Site, handle: JobHandle, rules: Rules, log: Log, secrets: Secrets = NO_SECRETS, *, for_task: bool = False
) -> Outcome:
    """
    Wait through any outage, and follow a job that is resubmitted. Cancelling this leaves the jobs alone.

    :param for_task: the caller is the job's own task, which thus takes over whatever replaces the job
    """
    log, outcome, key = masked(log, secrets), None, handle.key
    line = {handle.directory}
    while True:
        replacement = None
        with unless_damaged(log):  # a next try would find the new job by its key
            find_next = partial(next_after, site, handle, log, may_release=not rules.watch_only)
            replacement = await site.retry_outages(find_next, log)
        if replacement and replacement.directory not in line:
            title = site.scheduler.title
            log.info("%s job %s was resubmitted. Following job %s", title, name_of(handle), name_of(replacement))
            await record_unwatched(site, [] if outcome else [handle], log=log)
            handle, outcome = replacement, None
            line.add(handle.directory)
        elif outcome:
            return outcome.without(secrets)
        else:
            outcome = await _watch_one(site, handle, rules, log, key if for_task and len(line) > 1 else None)


async def watch_all(
    site: Site, handles: Sequence[JobHandle], rules: Rules, log: Log, secrets: Secrets = NO_SECRETS
) -> list[Outcome]:
    for_task = not rules.watch_only
    return await all_or_none(watch(site, handle, rules, log, secrets, for_task=for_task) for handle in handles)


async def next_after(site: Site, old: JobHandle, log: Log, *, may_release: bool = True) -> JobHandle | None:
    """The job that replaced this one. It is released here if whoever recorded it did not get that far."""
    replacement = await replacements.read(site, old)
    if replacement is None or replacement.handle is None:
        return None
    if may_release and not replacement.is_released:
        ledger = ReplacementLedger(site, old)
        with contextlib.suppress(SubmitRefused):  # its status will say that it was cancelled
            await waiting_here(partial(release, site, replacement.handle, ledger, log, is_fresh=False), log)
    return replacement.handle


async def _watch_one(site: Site, handle: JobHandle, rules: Rules, log: Log, task_key: str | None) -> Outcome:
    await site.retry_outages(lambda: site.check_reaches(handle), log)
    job_log = _JobLog(site.scheduler.title, rules, log)
    with Follower(site, rules, log, copies_output=True) as follower:
        followed = await site.retry_outages(lambda: follower.add(handle), log)
        followed.notes.task_key = task_key or followed.notes.task_key
        while not followed.is_over:
            await follower.wait()
            await follower.catch_up(job_log.tell)
    await site.retry_outages(followed.copy_remaining_output, log)
    statuses, notes = followed.tracker.statuses, followed.notes
    if is_dag(handle):
        outcome = await finish_dag(site, handle, statuses, notes.policy_states, rules, log)
    else:
        outcome = await finish(site, handle, statuses.values(), rules, log)
    if usage := describe_usage(outcome.status):
        log.info("Usage of job %s: %s", outcome.status.job_id if len(statuses) == 1 else handle.job_id, usage)
    followed.note(outcome.status)
    notes.verdict, notes.message = outcome.verdict, outcome.message
    await followed.save_notes()
    return outcome


class _JobLog:
    """Tells a submission's changes of state to the task log, and to its timeline."""

    def __init__(self, title: str, rules: Rules, log: Log) -> None:
        self._title, self._rules, self._log = title, rules, log
        self._troubles_told = 0
        self._counted_at = -math.inf

    def tell(self, followed: Followed, news: list[JobStatus]) -> None:
        tracker, title = followed.tracker, self._title
        is_large = len(tracker.statuses) > MAX_JOBS_TOLD_SINGLY
        for status in news:
            if status.cause is Cause.EXIT and verdict_of(status, self._rules) is Verdict.CONTINUE:
                continue  # it is no failure, and the task tells what follows
            is_routine = status.state in (State.QUEUED, State.RUNNING, State.SUCCEEDED) or status.hold is Hold.SUBMITTED
            if is_routine and (not is_large or (tracker.follows_nodes and not status.dag_node)):
                self._log.info("%s", describe(title, status))
            elif not is_routine and (not is_large or self._troubles_told < _MAX_TROUBLES_TOLD):
                self._troubles_told += 1
                self._log.warning("%s", describe(title, status))
        if is_large and time.monotonic() - self._counted_at >= _COUNT_SECONDS:
            self._counted_at = time.monotonic()
            self._log.info("%s job %s: %s", title, tracker.handle.job_id, count_states(tracker.statuses.values()))
        if tracker.open:
            followed.note(most_telling(tracker.statuses.values(), self._rules))
