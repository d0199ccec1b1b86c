"""Follows submissions on the site's one poller, applies the policy to their jobs, and sees which have ended."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta

from airflow_provider_batch._jobs.finish import Ended
from airflow_provider_batch._jobs.logs import OutputCopier
from airflow_provider_batch._jobs.notes import WatchNotes, must_last
from airflow_provider_batch._jobs.stop import StopReason, stop
from airflow_provider_batch._model import exit_record, job_directory
from airflow_provider_batch._model.dag import is_dag
from airflow_provider_batch._model.errors import Outage, TooNew
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.judge import is_good
from airflow_provider_batch._model.policy import (
    CANCEL_AGAIN_SECONDS,
    Action,
    CancelReason,
    PolicyState,
    SiteFacts,
    decide,
    with_our_reason,
)
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._model.status import ActionResult, Cause, Hold, JobStatus, State, Usage
from airflow_provider_batch._site.batcher import all_or_none, let_others_run
from airflow_provider_batch._site.log import Log, OutageNotice
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._site.tracker import Subscription
from airflow_provider_batch._transport.files import Content, Slice
from airflow_provider_batch._transport.time_limit import within

_MAX_LINES_PER_STEP = 10
_MAX_HINTS = 200  # each costs the site's file server a look-up
_WORD_CAN_WAIT_SECONDS = 60
_SIGN_OF_LIFE_SECONDS = 10


class Follower:
    """
    One for each task. A fault of the site goes to the log, and is never an exception.

    :param early: exit records are read as they appear, for ``judge`` with ``early``
    """

    def __init__(self, site: Site, rules: Rules, log: Log, *, early: bool = False, copies_output: bool = False) -> None:
        self.site, self.rules, self.log, self.early, self.copies_output = site, rules, log, early, copies_output
        self._followed: dict[Followed, contextlib.ExitStack] = {}
        self._news = asyncio.Event()
        self._notice = OutageNotice(log)

    def __enter__(self) -> Follower:
        return self

    def __exit__(self, *_: object) -> None:
        for followed in list(self._followed):
            self.drop(followed)

    async def add(self, handle: JobHandle, members: Iterable[str] | None = None, *, is_fresh: bool = False) -> Followed:
        """Follow a submission, or only these of its jobs. One that ``is_fresh`` has just been released."""
        notes = WatchNotes() if is_fresh else await WatchNotes.load(self.site, handle, self.log)
        exits, chosen = contextlib.ExitStack(), handle if members is None else handle.only(members)
        can_wait = is_fresh and not self.copies_output
        subscription = exits.enter_context(self.site.poller.subscribe(chosen, self._news, records_suffice=can_wait))
        subscription.tracker.follows_nodes = is_dag(handle)
        self._followed[followed := Followed(self, handle, subscription, notes)] = exits
        return followed

    def drop(self, followed: Followed) -> None:
        self._followed.pop(followed).close()

    async def catch_up(self, tell: Callable[[Followed, list[JobStatus]], None]) -> None:
        """Pass on each submission's changes of state, and then act on them."""
        self._news.clear()
        self._notice.update(next(filter(None, (each.tracker.outage for each in self._followed)), None))
        for number, followed in enumerate(list(self._followed), 1):
            if news := followed.take_news():
                tell(followed, news)
            await followed.apply_policy()
            await let_others_run(number)

    async def wait(self, until: float = math.inf) -> bool:
        """For news, or until this monotonic time. Return whether there is news."""
        await all_or_none(each.save_notes() for each in self._followed if each.has_unsaved_notes)
        hints_left = _MAX_HINTS
        for followed in self._followed:
            hints_left -= followed.expect_files(hints_left)
        with contextlib.suppress(TimeoutError):
            await (self._news.wait() if until == math.inf else within(until - time.monotonic(), self._news.wait()))
        return self._news.is_set()


class Followed:
    """
    One submission of a follower.

    :ivar ended: the jobs to judge: with the scheduler's word, or in an ``early`` follower with a good exit record
    """

    def __init__(self, follower: Follower, handle: JobHandle, subscription: Subscription, notes: WatchNotes) -> None:
        self._site, self._rules, self._log, self._early = follower.site, follower.rules, follower.log, follower.early
        self.handle, self.subscription, self.tracker, self.notes = handle, subscription, subscription.tracker, notes
        self.running: dict[str, None] = {}
        self.ended: dict[str, Ended] = {}
        self.has_unsaved_notes = False
        self._policy_states = notes.policy_states
        self._facts = SiteFacts(
            self._site.scheduler.enforces_walltime, self._site.settings.max_starts, handle.user_hold
        )
        self._output = OutputCopier(self._site, self._log) if follower.copies_output else None
        self._due: dict[str, float] = {}
        self._hints: dict[str, str] = {}  # whose each expected file is
        self._hinted: set[str] = set()
        self._judged_early: set[str] = set()
        self._dismissed: set[str] = set()
        self._relaxed = (math.nan, 0.0)  # since which query, and until when at most
        self._last_warning: str | None = None
        self._open_count: int | None = None

    @property
    def is_over(self) -> bool:
        return not (self.tracker.open or self.tracker.changed)

    def cancel(self, members: Iterable[str], reason: str) -> None:
        """For a reason that their statuses do not show. It is seen through like a cancellation by the policy."""
        why = CancelReason(State.CANCELLED, Cause.REMOVED, reason, at=0)
        for member in members:
            known = self._policy_states.get(member) or PolicyState(State.QUEUED, 0)
            if known.cancel_reason is None:
                self._remember({member: replace(known, cancel_reason=why)})
                if member in self.tracker.statuses and member in self.tracker.open:
                    self._due[member] = -math.inf
                self.hurry()  # only a job that a query has shown is cancelled

    def dismiss(self, member: str, reason: str) -> None:
        """Cancel a job that has done its part, which is nothing to warn of."""
        self._dismissed.add(member)
        self.cancel([member], reason)

    def note_signs_of_life(self) -> None:
        """Files show that its jobs are at work. While they do, one query a minute is enough."""
        now, subscription, members = time.monotonic(), self.subscription, self.tracker.open.keys()
        if self._relaxed[0] != subscription.now:
            self._relaxed = (subscription.now, now + _WORD_CAN_WAIT_SECONDS)
        is_cancelling = any(each.cancel_reason for each in map(self._policy_states.get, members) if each)
        if members <= self.running.keys() - self._hinted and not is_cancelling:
            subscription.not_before = min(now + _SIGN_OF_LIFE_SECONDS, self._relaxed[1])

    def await_word(self, members: Iterable[str]) -> None:
        """These were judged early. Their word can come with a query that is made for other jobs."""
        new = set(members) - self._judged_early
        self._judged_early |= new
        for member in new:
            self.running.pop(member, None)
            if member in self.ended and not self.ended[member].status.state.is_final:
                del self.ended[member]
        if new and self.tracker.open.keys() <= self._judged_early:
            self.subscription.not_before = time.monotonic() + _WORD_CAN_WAIT_SECONDS

    def forget(self, member: str) -> None:
        """Stop following a job whose end is on record."""
        self.tracker.close(member)
        self._hinted.discard(member)
        self._judged_early.discard(member)
        self._dismissed.discard(member)
        tracker = self.tracker
        for known in (tracker.statuses, tracker.changed, self._due, self._policy_states, self.running, self.ended):
            known.pop(member, None)

    def hurry(self) -> None:
        self._site.poller.hurry(self.subscription)

    def note(self, status: JobStatus) -> None:
        """Add the state of the whole submission to its timeline."""
        self.notes.note(status, self.subscription.now)
        self.has_unsaved_notes = True

    async def save_notes(self) -> None:
        self.has_unsaved_notes = False
        if not self._rules.watch_only:
            await self.notes.save(self._site, self.handle)

    async def copy_remaining_output(self) -> None:
        if self._output:
            self._take_files()
            self.subscription.expected = {}
            await self._output.drain()
            self._output = None

    def take_news(self) -> list[JobStatus]:
        """The statuses that have changed since the last call, with our reason for any job that we ended."""
        if self.subscription.refusal:
            raise self.subscription.refusal
        self._take_files()
        tracker = self.tracker
        changed, tracker.changed = tracker.changed, {}
        for member in changed:
            self._due[member] = -math.inf
            self._hinted.discard(member)
            self.running.pop(member, None)
            if (status := tracker.statuses[member]).state.is_final:
                tracker.statuses[member] = with_our_reason(status, self._policy_states.get(member))
            elif status.starts > 1:  # the record of an earlier start says nothing now
                self.ended.pop(member, None)
            if status.state is State.RUNNING and member not in self._judged_early:
                self.running[member] = None
            elif status.hold is Hold.CREDENTIAL:
                self._site.poller.check_proxy_soon()
            if self._output and (status.state is State.RUNNING or status.state.is_final):
                self._output.follow(status, name_job=len(tracker.statuses) > 1)
        return [tracker.statuses[member] for member in changed]

    def expect_files(self, most: int) -> int:
        """
        Look for new output, and for the files that show a start or an end sooner than a relaxed query would.

        A short job comes and goes between two queries, so those next in line count too, up to ``most`` jobs in all.
        Return how many there were. An ``early`` follower looks at all running jobs besides.
        """
        self._take_files()

        def silent(members: Iterable[str]) -> Iterator[str]:
            known = (self._hinted, self.ended, self._judged_early)
            return (each for each in members if self.handle.wrapped and not any(each in where for where in known))

        uncounted = list(silent(self.running)) if self._early else []
        next_in_line = (each for each in self.tracker.open if each not in self.running)
        counted = list(
            itertools.islice(silent(itertools.chain(() if self._early else self.running, next_in_line)), most)
        )
        self._hints = {self._hint_of(member): member for member in uncounted + counted}
        wanted = [Slice(path, 0, exit_record.MAX_BYTES * self._early) for path in self._hints]
        wanted += self._output.wanted() if self._output else []
        statuses = self.tracker.statuses.values()
        if self._rules.wait_when_lost and statuses and all(each.state.is_final for each in statuses):
            wanted.append(Slice(self._replacement_path, 0, 1))  # someone may give the lost job up, and resubmit it
        self.subscription.expected = {piece.path: piece for piece in wanted}
        return len(counted)

    def _hint_of(self, member: str) -> str:
        awaits_start = self._output and member not in self.running
        name = job_directory.STARTED if awaits_start else job_directory.EXIT_RECORD
        return f"{self.handle.directory_of(member)}/{name}"

    @property
    def _replacement_path(self) -> str:
        return f"{self.handle.directory}/{job_directory.REPLACEMENT}"

    def _take_files(self) -> None:
        arrived, self.subscription.arrived = self.subscription.arrived, {}
        for path, content in arrived.items():
            if member := self._hints.get(path):
                self._take_hint(member, content)
            elif path == self._replacement_path:
                self.tracker.open.clear()
            elif self._output:
                self._output.take(path, content)

    def _take_hint(self, member: str, content: Content) -> None:
        if member not in self.tracker.open or member in self.ended:
            return
        with contextlib.suppress(TooNew):
            if self._early and (record := ExitRecord.parse(content.data)) and is_good(record, self._rules):
                waited = timedelta(seconds=max(0, record.started - (self.handle.submitted_at or record.started)))
                directory = self.handle.directory_of(member)
                status = JobStatus(member, State.RUNNING, usage=Usage(queue_time=waited), directory=directory)
                self.ended[member] = Ended(status, record)
                return
        self._hinted.add(member)
        self._site.poller.hurry(self.subscription, gently=len(self.tracker.open) > _MAX_HINTS)

    async def apply_policy(self) -> None:
        """Decide on each job that had news or has come due."""
        subscription, tracker = self.subscription, self.tracker
        now = subscription.now
        self._take_credential_news()
        self._note_progress()
        actions: dict[Action, dict[str, PolicyState]] = {Action.CANCEL: {}, Action.RELEASE: {}}
        for number, member in enumerate([member for member, due in self._due.items() if due <= now], 1):
            await let_others_run(number, every=200)
            if member in tracker.changed:  # it has news that has not been taken yet
                continue
            status = tracker.statuses[member]
            decision = decide(status, self._policy_states.get(member), self._rules, self._facts, now)
            del self._due[member]
            if decision.due is not None:
                self._due[member] = max(decision.due, now + 0.001)  # never twice on the same query
            if decision.action in actions:
                actions[decision.action][member] = decision.state
            else:
                self._remember({member: decision.state})
            if decision.action is Action.FINISH or (status.state.is_final and member in self._judged_early):
                tracker.close(member)
                self.ended[member] = Ended(status)
        # After an outage the jobs come due again with the next query, which also reports it.
        with contextlib.suppress(Outage):
            await self._cancel(actions[Action.CANCEL])
            await self._release(actions[Action.RELEASE])
        due, subscription.due = subscription.due, min(self._due.values(), default=math.inf)
        if subscription.due < due:
            self._site.poller.reschedule()

    def _remember(self, policy_states: Mapping[str, PolicyState]) -> None:
        for member, known in policy_states.items():
            before, self._policy_states[member] = self._policy_states.get(member), known
            self.has_unsaved_notes |= (must_last(before) or must_last(known)) and before != known

    def _note_progress(self) -> None:
        if self._rules.queue_timeout is None or not (self.handle.array or len(self.handle.members) > 1):
            return
        # The first look counts as progress, since we cannot know what ran while nobody watched.
        if self.subscription.now and (self.running or len(self.tracker.open) != self._open_count):
            self._facts = replace(self._facts, progress_at=self.subscription.now)
            self._open_count = len(self.tracker.open)

    def _take_credential_news(self) -> None:
        subscription = self.subscription
        if subscription.warning != self._last_warning:
            self._last_warning = subscription.warning
            self._log.warning("%s", subscription.warning)
        if subscription.credential_until != self._facts.credential_until:
            self._facts = replace(self._facts, credential_until=subscription.credential_until)
            tracker = subscription.tracker
            known = (tracker.statuses[member] for member in tracker.open if member in tracker.statuses)
            self._due |= {status.job_id: -math.inf for status in known if status.hold is Hold.CREDENTIAL}

    async def _cancel(self, policy_states: dict[str, PolicyState]) -> None:
        if not policy_states:
            return
        reasons = {member: known.cancel_reason for member, known in policy_states.items() if known.cancel_reason}
        for member, why in list(reasons.items())[:_MAX_LINES_PER_STEP]:
            tell = self._log.info if member in self._dismissed else self._log.warning
            tell("Cancelling %s job %s: %s", self._site.scheduler.title, member, why.reason)
        self._remember(policy_states)
        await self.save_notes()  # first, so that whoever follows after a crash can still tell why
        causes = ", ".join(sorted({why.cause for why in reasons.values()}))
        handle = self.tracker.handle.only(policy_states)
        try:
            self._report(
                await stop(self._site, [handle], StopReason.POLICY, f"{StopReason.POLICY}: {causes}"), "cancel"
            )
        except Outage:  # the pause before a second cancel is for one that got through
            for member, why in reasons.items():
                unheard = replace(why, at=why.at - CANCEL_AGAIN_SECONDS)
                self._policy_states[member] = replace(policy_states[member], cancel_reason=unheard)
            raise

    async def _release(self, policy_states: dict[str, PolicyState]) -> None:
        if not policy_states:
            return
        tracker = self.tracker
        troubled = [member for member in policy_states if tracker.statuses[member].hold is not Hold.SUBMITTED]
        for member in troubled[:_MAX_LINES_PER_STEP]:
            self._log.info("Releasing %s job %s, whose hold may have healed", self._site.scheduler.title, member)
        self._report(
            await self._site.together(_release_all, [tracker.handle.only([each]) for each in policy_states]), "release"
        )
        self._remember(policy_states)

    def _report(self, results: list[ActionResult], verb: str) -> None:
        for result in [each for each in results if not each.ok][:_MAX_LINES_PER_STEP]:
            self._log.warning("Could not %s job %s: %s", verb, result.job_id, result.detail)
        self._site.poller.hurry()


async def _release_all(site: Site, handles: list[JobHandle]) -> list[ActionResult]:
    return await site.scheduler.release(handles)
