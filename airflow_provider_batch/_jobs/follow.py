"""Carries out the policy for the jobs of one subscription."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace

from airflow_provider_batch._jobs.stop import StopReason, stop
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.handle import JobHandle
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
from airflow_provider_batch._model.status import ActionResult, Cause, Hold, JobStatus, State
from airflow_provider_batch._site.batcher import let_others_run
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._site.tracker import Subscription

_MAX_LINES_PER_STEP = 10


class Enforcer:
    """``save`` is called before a job is cancelled, so that a successor can still tell why."""

    def __init__(
        self,
        site: Site,
        subscription: Subscription,
        rules: Rules,
        log: Log,
        policy_states: dict[str, PolicyState] | None = None,
        save: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._site, self._subscription, self._rules, self._log, self._save = site, subscription, rules, log, save
        self._policy_states = {} if policy_states is None else policy_states
        self._due: dict[str, float] = {}
        self._last_warning: str | None = None
        self._open_count: int | None = None
        self._facts = SiteFacts(
            site.scheduler.enforces_walltime, site.settings.max_starts, subscription.tracker.handle.user_hold
        )

    def take_news(self) -> list[JobStatus]:
        """The statuses that have changed since the last call, with our reason for any job that we ended."""
        if self._subscription.refusal:
            raise self._subscription.refusal
        tracker = self._subscription.tracker
        changed, tracker.changed = tracker.changed, {}
        for member in changed:
            self._due[member] = -math.inf
            if (status := tracker.statuses[member]).state.is_final:
                tracker.statuses[member] = with_our_reason(status, self._policy_states.get(member))
            elif status.hold is Hold.CREDENTIAL:
                self._site.poller.check_proxy_soon()
        return [tracker.statuses[member] for member in changed]

    def end(self, member: str, reason: str) -> None:
        """Cancel a job for a reason that its status does not show, and see that through like any other ending."""
        memory = self._policy_states.get(member) or PolicyState(State.QUEUED, 0)
        if memory.cancel_reason is None:
            self._policy_states[member] = replace(
                memory, cancel_reason=CancelReason(State.CANCELLED, Cause.REMOVED, reason, at=0)
            )
            if member in self._subscription.tracker.statuses and member in self._subscription.tracker.open:
                self._due[member] = -math.inf

    def forget(self, member: str) -> None:
        """Stop following a job whose end is known from elsewhere."""
        tracker = self._subscription.tracker
        tracker.close(member)
        for known in (tracker.statuses, tracker.changed, self._due, self._policy_states):
            known.pop(member, None)

    async def act(self) -> list[JobStatus]:
        """Decide on each job that had news or has come due. Return those that have finished."""
        subscription, tracker = self._subscription, self._subscription.tracker
        now = subscription.now
        self._take_credential_news()
        self._note_progress()
        finished = []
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
            actions.get(decision.action, self._policy_states)[member] = decision.state
            if decision.action is Action.FINISH:
                tracker.close(member)
                finished.append(status)
        # After an outage the jobs come due again with the next query, which also reports it.
        with contextlib.suppress(Outage):
            await self._cancel(actions[Action.CANCEL])
            await self._release(actions[Action.RELEASE])
        due, subscription.due = subscription.due, min(self._due.values(), default=math.inf)
        if subscription.due < due:
            self._site.poller.reschedule()
        return finished

    def _note_progress(self) -> None:
        tracker = self._subscription.tracker
        if self._rules.queue_timeout is None or not (tracker.handle.array or len(tracker.handle.members) > 1):
            return
        # The first look counts as progress, since we cannot know what ran while nobody watched.
        is_running = any(status.state is State.RUNNING for status in tracker.statuses.values())
        if self._subscription.now and (is_running or len(tracker.open) != self._open_count):
            self._facts = replace(self._facts, progress_at=self._subscription.now)
            self._open_count = len(tracker.open)

    def _take_credential_news(self) -> None:
        subscription = self._subscription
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
        endings = {member: memory.cancel_reason for member, memory in policy_states.items() if memory.cancel_reason}
        for member, ending in list(endings.items())[:_MAX_LINES_PER_STEP]:
            self._log.warning("Cancelling %s job %s: %s", self._site.scheduler.title, member, ending.reason)
        self._policy_states.update(policy_states)
        if self._save:
            await self._save()
        causes = ", ".join(sorted({ending.cause for ending in endings.values()}))
        handle = self._subscription.tracker.handle.only(policy_states)
        try:
            self._report(
                await stop(self._site, [handle], StopReason.POLICY, f"{StopReason.POLICY}: {causes}"), "cancel"
            )
        except Outage:  # the pause before a second cancel is for one that got through
            for member, ending in endings.items():
                unheard = replace(ending, at=ending.at - CANCEL_AGAIN_SECONDS)
                self._policy_states[member] = replace(policy_states[member], cancel_reason=unheard)
            raise

    async def _release(self, policy_states: dict[str, PolicyState]) -> None:
        if not policy_states:
            return
        tracker = self._subscription.tracker
        troubled = [member for member in policy_states if tracker.statuses[member].hold is not Hold.SUBMITTED]
        for member in troubled[:_MAX_LINES_PER_STEP]:
            self._log.info("Releasing %s job %s, whose hold may have healed", self._site.scheduler.title, member)
        self._report(
            await self._site.together(_release_all, [tracker.handle.only([each]) for each in policy_states]), "release"
        )
        self._policy_states.update(policy_states)

    def _report(self, results: list[ActionResult], verb: str) -> None:
        for result in [each for each in results if not each.ok][:_MAX_LINES_PER_STEP]:
            self._log.warning("Could not %s job %s: %s", verb, result.job_id, result.detail)
        self._site.poller.hurry()


async def _release_all(site: Site, handles: list[JobHandle]) -> list[ActionResult]:
    return await site.scheduler.release(handles)
