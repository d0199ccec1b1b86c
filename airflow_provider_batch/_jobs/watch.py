"""Follows one submission to its end. A trigger and a waiting worker run the same code."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from functools import partial

from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._jobs.dagman import finish_dag
from airflow_provider_batch._jobs.finish import finish
from airflow_provider_batch._jobs.follow import Enforcer
from airflow_provider_batch._jobs.logs import LogFollower
from airflow_provider_batch._jobs.notes import WatchNotes
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.dag import is_dag
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.outcome import Outcome, most_telling
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._model.secrets import NO_SECRETS, Secrets
from airflow_provider_batch._model.status import Hold, JobStatus, State
from airflow_provider_batch._model.wording import count_states, describe, describe_usage
from airflow_provider_batch._site.batcher import all_or_none
from airflow_provider_batch._site.control import name_of
from airflow_provider_batch._site.log import Log, OutageNotice, masked
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._site.tracker import Subscription
from airflow_provider_batch._transport.files import Slice

# Of a larger submission, the log has counts, and a line only for a job in trouble.
MAX_JOBS_TOLD_SINGLY = 20
_MAX_TROUBLES_TOLD = 100
_COUNT_SECONDS = 30
_MAX_FILES_FOR_HINTS = 200


async def watch(site: Site, handle: JobHandle, rules: Rules, log: Log, secrets: Secrets = NO_SECRETS) -> Outcome:
    """Wait through any outage, and follow a job that is resubmitted. Cancelling this leaves the jobs alone."""
    log, outcome = masked(log, secrets), None
    while True:
        find_next = partial(replacements.next_after, site, handle, log, may_release=not rules.watch_only)
        if replacement := await site.retry_outages(find_next, log):
            title = site.scheduler.title
            log.info("%s job %s was resubmitted. Following job %s", title, name_of(handle), name_of(replacement))
            handle, outcome = replacement, None
        elif outcome:
            return outcome.without(secrets)
        else:
            outcome = await _watch_one(site, handle, rules, log)


async def _watch_one(site: Site, handle: JobHandle, rules: Rules, log: Log) -> Outcome:
    notes = await site.retry_outages(lambda: _open(site, handle, log), log)
    logs = LogFollower(site, log)
    with site.poller.subscribe(handle) as subscription:
        subscription.tracker.follows_nodes = is_dag(handle)
        await _Watch(site, subscription, rules, log, notes, logs).run()
    await site.retry_outages(logs.drain, log)
    if is_dag(handle):
        outcome = await finish_dag(site, handle, subscription.tracker.statuses, notes.policy_states, rules, log)
    else:
        outcome = await finish(site, handle, subscription.tracker.statuses.values(), rules, log)
    if usage := describe_usage(outcome.status):
        log.info("Usage of job %s: %s", outcome.status.job_id, usage)
    notes.note(outcome.status, subscription.now)
    notes.verdict, notes.message = outcome.verdict, outcome.message
    if not rules.watch_only:
        await notes.save(site, handle)
    return outcome


async def watch_all(
    site: Site, handles: Sequence[JobHandle], rules: Rules, log: Log, secrets: Secrets = NO_SECRETS
) -> list[Outcome]:
    return await all_or_none(watch(site, handle, rules, log, secrets) for handle in handles)


async def _open(site: Site, handle: JobHandle, log: Log) -> WatchNotes:
    await site.check_reaches(handle)
    return await WatchNotes.load(site, handle, log)


class _Watch:
    def __init__(
        self, site: Site, subscription: Subscription, rules: Rules, log: Log, notes: WatchNotes, logs: LogFollower
    ) -> None:
        self._site, self._subscription, self._rules, self._log = site, subscription, rules, log
        self._notes, self._logs = notes, logs
        self._tracker = subscription.tracker
        self._hints_given: set[tuple[str, int]] = set()
        self._hints_expected: dict[str, tuple[str, int]] = {}
        self._replacement_path = f"{self._tracker.handle.directory}/{job_directory.REPLACEMENT}"
        self._troubles_told = 0
        self._counted_at = -float(_COUNT_SECONDS)

    async def run(self) -> None:
        subscription, tracker = self._subscription, self._tracker
        enforcer = Enforcer(self._site, subscription, self._rules, self._log, self._notes.policy_states, self._save)
        notice = OutageNotice(self._log)
        while tracker.open or tracker.changed:
            await subscription.news.wait()
            subscription.news.clear()
            notice.update(tracker.outage)
            self._take_files()
            news = enforcer.take_news()
            self._tell(news)
            await enforcer.act()
            if news and tracker.open:
                self._notes.note(most_telling(tracker.statuses.values(), self._rules), subscription.now)
                await self._save()
            self._take_files()
            self._expect_files()

    async def _save(self) -> None:
        if not self._rules.watch_only:
            await self._notes.save(self._site, self._tracker.handle)

    def _tell(self, news: list[JobStatus]) -> None:
        statuses, title = self._tracker.statuses, self._site.scheduler.title
        is_large = len(statuses) > MAX_JOBS_TOLD_SINGLY
        for status in news:
            if status.state is State.RUNNING or status.state.is_final:
                self._logs.follow(status, name_job=len(statuses) > 1)
            is_routine = status.state in (State.QUEUED, State.RUNNING, State.SUCCEEDED) or status.hold is Hold.SUBMITTED
            if is_routine and (not is_large or (self._tracker.follows_nodes and not status.dag_node)):
                self._log.info("%s", describe(title, status))
            elif not is_routine and (not is_large or self._troubles_told < _MAX_TROUBLES_TOLD):
                self._troubles_told += 1
                self._log.warning("%s", describe(title, status))
        if news and is_large and time.monotonic() - self._counted_at >= _COUNT_SECONDS:
            self._counted_at = time.monotonic()
            self._log.info("%s job %s: %s", title, self._tracker.handle.job_id, count_states(statuses.values()))

    def _take_files(self) -> None:
        arrived, self._subscription.arrived = self._subscription.arrived, {}
        for path, content in arrived.items():
            if hint := self._hints_expected.get(path):
                self._hints_given.add(hint)
                self._site.poller.hurry()
            elif path == self._replacement_path:
                self._tracker.open.clear()
            else:
                self._logs.take(path, content)

    def _expect_files(self) -> None:
        """New output, and the files that show a start or an end sooner than a relaxed query would."""
        wanted = self._logs.wanted()
        self._hints_expected = {}
        members = self._tracker.open if self._tracker.handle.wrapped else ()
        for member in itertools.islice(members, _MAX_FILES_FOR_HINTS):
            if status := self._tracker.statuses.get(member):
                name = job_directory.EXIT_RECORD if status.state is State.RUNNING else job_directory.STARTED
                path = f"{status.directory}/{name}"
                if (path, status.starts) not in self._hints_given:
                    self._hints_expected[path] = (path, status.starts)
                    wanted.append(Slice(path, 0, 1))
        statuses = self._tracker.statuses
        if self._rules.wait_when_lost and statuses and all(each.state.is_final for each in statuses.values()):
            wanted.append(Slice(self._replacement_path, 0, 1))  # someone may give the lost job up, and resubmit it
        self._subscription.expected = {piece.path: piece for piece in wanted}
