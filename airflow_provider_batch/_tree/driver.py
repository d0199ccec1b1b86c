"""Drives a tree, or one node of it, until nothing more can be done. Any number of drivers may run, and die, at once."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_provider_batch._jobs import usage
from airflow_provider_batch._jobs.finish import Ended, Examined, examine
from airflow_provider_batch._jobs.follow import Followed, Follower
from airflow_provider_batch._jobs.ledger import Refusals
from airflow_provider_batch._jobs.refusals import TryLater, counting_refusals
from airflow_provider_batch._jobs.submit import Order, release, submit
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import InvalidInput, Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.judge import overturns, sharpened_usage
from airflow_provider_batch._model.key import owner_prefix
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.status import NO_USAGE, JobStatus, Usage
from airflow_provider_batch._model.text import storable
from airflow_provider_batch._site.batcher import all_or_none
from airflow_provider_batch._site.log import Log, WarnOnce, masked
from airflow_provider_batch._site.poller import saving_pause
from airflow_provider_batch._transport import files
from airflow_provider_batch._tree.commits import LARGEST_FILES, NodeJob, node_ends, words_on
from airflow_provider_batch._tree.fleet import Fleet
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.ledger import JournalLedger, void
from airflow_provider_batch._tree.nodes import Node, NodeSubmission, Stage
from airflow_provider_batch._tree.packing import Pilot, is_pilot
from airflow_provider_batch._tree.pilot_orders import order_for_pilots
from airflow_provider_batch._tree.report import TreeLog
from airflow_provider_batch._tree.state import TreeState
from airflow_provider_batch._tree.submission import MAX_NODES_PER_SUBMISSION, SubmitDelay, choose, order_for

_NODES_PER_ENTRY = 500
_MAX_SUBMISSIONS_TOLD = 50
_IDLE_SECONDS = 60.0
_SMALL_SUBMISSION = 16


def is_settled(state: TreeState, node: Node | None) -> bool:
    """No job is in the queue, and none can be submitted."""
    if node:
        return node.stage is not Stage.CLAIMED and (node.stage is not Stage.READY or bool(state.closed))
    has_work = bool(state.ready or state.packing.chunks) and not state.closed
    return not (state.submissions or state.unconfirmed or has_work)


@dataclass(eq=False)
class _Queued:
    """A submission that this driver follows. ``changes`` is its count when ``jobs`` were last brought in line."""

    followed: Followed
    jobs: dict[str, NodeJob]
    changes: int = -1


class Driver:
    """With ``node`` None it drives the whole tree. Cancelling ``run`` leaves the jobs alone."""

    def __init__(self, journal: Journal, this: Try, node: Node | None, log: Log) -> None:
        site, state, log = journal.site, journal.state, masked(log, journal.state.secrets)
        self._journal, self._site, self._state = journal, site, state
        self._this, self._node, self._log = this, node, log
        # A transferred job's exit record may arrive before the files that its result refers to.
        definition = state.definition
        early = not (node or definition.is_array or definition.pilots or site.scheduler.may_transfer(definition.spec))
        self._follower = Follower(site, definition.spec.rules, log, early=early, copies_output=node is not None)
        self._ledger = JournalLedger(journal, this, log, is_bounded=node is None)
        self._tree_log = TreeLog(site, state, log, in_detail=node is not None)
        self._submit_log = WarnOnce(log, most_info=_MAX_SUBMISSIONS_TOLD)
        self._fleet = Fleet(journal, log, self._tree_log) if definition.pilots else None
        self._queued: dict[NodeSubmission, _Queued] = {}
        self._early_usage: dict[NodeJob, Usage] = {}  # by their exit records, until the scheduler's word
        self._delay = SubmitDelay(0 if node else saving_pause(site.settings.poll_interval))
        self._not_before = 0.0  # after a refusal
        self._most, self._site_most = MAX_NODES_PER_SUBMISSION, 0
        self._fresh_key: str | None = None
        self._has_hurried_the_end = False
        self._synced_at = time.monotonic()

    async def run(self) -> None:
        """Raises ``SubmitRefused`` when the site has taken nothing for too long, and no job is left to wait for."""
        retry_outages, log = self._site.retry_outages, self._log
        own = owner_prefix(self._site.settings.deployment, self._this.owner)
        await retry_outages(lambda: void(self._journal, [k for k in self._state.intents if k.startswith(own)]), log)
        with self._follower:
            while not is_settled(self._state, self._node):
                if not await retry_outages(self._step, log):
                    await self._wait()
        await retry_outages(self._tidy_up, log)

    async def _step(self) -> bool:
        """Return whether there is more to do at once. Safe to repeat after an outage at any point."""
        position = self._state.position
        await self._follow_claims()
        await self._follower.catch_up(self._tell)
        await self._record_ends()
        await self._remove_spent_directories()
        if self._fleet:
            await self._fleet.record(dict(self._ended_pilots()))
            await self._fleet.offer()
        has_tried = await self._submit_next()
        await self._follow_claims()
        if self._fleet:
            await self._fleet.tidy(
                [(each.followed, job.node) for each in self._queued.values() for job in each.jobs.values()]
            )
        self._tree_log.progress(self._count_running)
        return has_tried or self._state.position != position

    def _ended_pilots(self) -> Iterator[tuple[Pilot, Ended]]:
        now = time.monotonic()
        for queued in self._queued.values():
            for member, ended in queued.followed.ended.items():
                if is_pilot(job := queued.jobs[member].node) and job.stage is Stage.CLAIMED and ended.look_at <= now:
                    yield self._state.packing.of_job(job), ended

    def _count_running(self) -> int:
        jobs = (each.jobs[member] for each in self._queued.values() for member in each.followed.running)
        return sum(not is_pilot(job.node) for job in jobs) + (self._fleet.running if self._fleet else 0)

    async def _wait(self) -> None:
        if not (self._state.submissions or self._has_hurried_the_end) and (self._state.closed or not self._state.ready):
            self._has_hurried_the_end = True  # only the scheduler's word is missing
            for each in self._queued.values():
                each.followed.hurry()
        looks = (ended.look_at for each in self._queued.values() for ended in each.followed.ended.values())
        now = time.monotonic()
        submit_at = self._not_before or (math.inf if self._state.closed else self._delay.until)
        alarm = min(now + _IDLE_SECONDS, submit_at, *looks)
        if self._fleet and self._fleet.look_at < alarm:
            await self._follower.wait(self._fleet.look_at)
            must_sync = time.monotonic() >= self._synced_at + _IDLE_SECONDS
        else:
            must_sync = not await self._follower.wait(alarm) and not self._node
        if must_sync:  # another driver may have moved the tree on
            self._synced_at = time.monotonic()
            await self._site.retry_outages(self._journal.append, self._log)

    def _tell(self, followed: Followed, news: list[JobStatus]) -> None:
        submission = self._state.submissions.get(str(followed.handle.key))
        for status in news:
            if submission and (node := submission.open.get(status.job_id)):
                self._tree_log.status(node, status)
                if self._fleet and is_pilot(node):
                    self._fleet.tell(followed, node, status)

    async def _submit_next(self) -> bool:
        """Make at most one submission. Return whether it was tried."""
        if self._is_pausing() or self._state.closed:
            return False
        nodes: list[Node] = []
        order = None
        try:
            chosen, throttle = await self._choose()
            if self._delay.lets_go(len(chosen), self._state.counts, time.monotonic()):
                self._ledger.turn_to(nodes := chosen, throttle)
                order = await order_for(self._journal, self._this, nodes, throttle)
            elif (order := await self._order_for_pilots()) is None:
                return False
            if await submit(self._site, order, self._ledger, self._submit_log):
                self._fresh_key = order.key
            self._most = min(MAX_NODES_PER_SUBMISSION, self._most * 2)
        except QueueFull:
            self._most = (
                (order and order.size) or 2
            ) // 2  # a site's cap on queued jobs counts each element of an array
        except TryLater as later:
            self._most = max(self._most, _SMALL_SUBMISSION)
            self._pause(later)
        except (SubmitRefused, InvalidInput) as error:
            if isinstance(error, Outage):
                raise
            if not nodes or (isinstance(error, SubmitRefused) and not error.permanent):
                if self._node or not self._state.submissions:
                    raise
                self._pause(TryLater(_IDLE_SECONDS, f"{error}\nWe keep trying while other jobs are in the queue."))
            else:
                refusal = {"nodes": [node.id for node in nodes], "message": storable(str(error)), "verdict": "fail"}
                await self._journal.append({"event": "refusal", **refusal})
                self._ledger.refusals = Refusals()
        return True

    async def _choose(self) -> tuple[list[Node], int | None]:
        if self._node:
            return [self._node] if self._node.stage is Stage.READY else [], None
        return choose(self._state, await self._most_at_once(self._state.counts[Stage.READY]))

    async def _most_at_once(self, wanted: int) -> int:
        if not self._site_most and wanted > 1:
            async with counting_refusals(self._site, self._ledger):
                self._site_most = max(1, await self._site.scheduler.max_array_size())
        return min(self._most, self._site_most or 1)

    async def _order_for_pilots(self) -> Order | None:
        if not (self._fleet and (wanted := self._fleet.wanted(MAX_NODES_PER_SUBMISSION)[0])):
            return None
        count, chunks = self._fleet.wanted(await self._most_at_once(wanted))
        if not count:
            return None
        order, claim = await order_for_pilots(self._journal, self._this, self._fleet.shape, count, chunks)
        self._ledger.turn_to_pilots(claim)
        return order

    def _pause(self, later: TryLater) -> None:
        self._submit_log.warning("%s", later)
        self._not_before = time.monotonic() + later.seconds

    def _is_pausing(self) -> bool:
        if time.monotonic() >= self._not_before:
            self._not_before = 0
        return bool(self._not_before)

    async def _follow_claims(self) -> None:
        """Release and follow what the journal has claimed, and let go of what it has settled, whoever wrote that."""
        state, node = self._state, self._node
        claimed = [node.submission] * (node.stage is Stage.CLAIMED) if node else state.submissions.values()
        wanted = [*filter(None, claimed), *(() if node else state.unconfirmed.values())]
        await all_or_none(self._follow(each) for each in dict.fromkeys(wanted) if each not in self._queued)
        for submission, queued in list(self._queued.items()):
            if queued.changes != submission.changes:
                queued.changes = submission.changes
                self._bring_in_line(submission, queued)

    async def _follow(self, submission: NodeSubmission) -> None:
        handle, refusal = submission.handle, None
        if is_fresh := handle.key == self._fresh_key:
            self._fresh_key = None
        if not submission.released:
            if self._is_pausing():
                return
            wanted = handle.only(member for member, node in submission.open.items() if node.after_cancel is None)
            try:
                await release(self._site, wanted, self._ledger, self._submit_log, is_fresh=is_fresh)
            except TryLater as later:
                self._pause(later)
                return
            except SubmitRefused as error:
                refusal, self._ledger.refusals = str(error), Refusals()
        nodes = {**submission.unconfirmed, **submission.open}
        if jobs := {
            member: NodeJob(each, each.attempts) for member, each in nodes.items() if self._node in (None, each)
        }:
            followed = await self._follower.add(handle, jobs, is_fresh=is_fresh)
            self._queued[submission] = _Queued(followed, jobs)
            followed.cancel(jobs if refusal else (), refusal or "")

    def _bring_in_line(self, submission: NodeSubmission, queued: _Queued) -> None:
        followed, jobs = queued.followed, queued.jobs
        for member in jobs.keys() - submission.open.keys() - submission.unconfirmed.keys():
            del jobs[member]
            followed.forget(member)
        followed.await_word(jobs.keys() & submission.unconfirmed.keys())
        unwanted = (member for member, job in jobs.items() if job.node.after_cancel and member in submission.open)
        followed.cancel(unwanted, "its task was stopped or cleared, or its tree was stopped")
        if not jobs:
            self._follower.drop(self._queued.pop(submission).followed)

    async def _record_ends(self) -> None:
        site, now = self._site, time.monotonic()
        due: dict[Ended, NodeJob] = {}
        words, handles = [], {}
        for submission, queued in self._queued.items():
            for member, ended in queued.followed.ended.items():
                handles[queued.jobs[member]] = submission.handle
                if member in submission.unconfirmed:
                    words += [(queued.jobs[member], ended.status)] * ended.status.state.is_final
                elif not is_pilot(queued.jobs[member].node) and ended.look_at <= now and len(due) < _NODES_PER_ENTRY:
                    due[ended] = queued.jobs[member]
        if not (due or words):
            return
        follower = self._follower
        examined = await examine(site, list(due), follower.rules, early=follower.early, read_up_to=LARGEST_FILES)
        judged = [(due[each.ended], each) for each in examined]
        ends = await node_ends(self._journal, judged)
        await self._record_usage(judged, words, handles)
        for queued in self._queued.values() if ends else ():
            await queued.followed.copy_remaining_output()
        if events := [*(each.event for each in ends), *await words_on(self._journal, words)]:
            await self._journal.append(*events)
        for each in examined:
            site.metrics.ended(each.judgement.status, each.judgement.verdict)
        for end in ends:
            self._tree_log.ended(end)

    async def _record_usage(
        self,
        judged: Sequence[tuple[NodeJob, Examined]],
        words: Sequence[tuple[NodeJob, JobStatus]],
        handles: Mapping[NodeJob, JobHandle],
    ) -> None:
        """A node that commits early waits for the scheduler's word, which has its request and its memory."""
        used = []
        for job, each in judged:
            if each.judgement.is_early:
                self._early_usage[job] = each.judgement.status.usage
            else:
                used.append(usage.Used(handles[job], each.judgement.status, each.judgement.verdict))
        for job, word in words:
            status = replace(word, usage=sharpened_usage(word.usage, self._early_usage.pop(job, NO_USAGE)))
            used.append(usage.Used(handles[job], status, Verdict.RETRY if overturns(word) else Verdict.SUCCESS))
        await usage.record(self._site, used, self._log, self._journal.owner)

    async def _remove_spent_directories(self) -> None:
        spent, self._state.spent = self._state.spent, []
        for start in range(0, len(spent), 5000):
            with contextlib.suppress(Outage):  # the tree's end removes whatever is left
                names = map(str, spent[start : start + 5000])
                await files.shell(
                    self._site.transport, 'cd -- "$1/tmp" && shift && rm -rf -- "$@"', self._journal.directory, *names
                )

    async def _tidy_up(self) -> None:
        own = owner_prefix(self._site.settings.deployment, self._this.owner)
        keys = self._state.intents | self._state.voided
        await void(self._journal, [key for key in keys if self._node is None or key.startswith(own)])
        if self._state.is_done and not self._state.definition.is_array:
            await files.remove(self._site.transport, f"{self._journal.directory}/tmp")
