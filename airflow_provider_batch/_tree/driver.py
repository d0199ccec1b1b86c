"""Drives a tree, or one node of it, until nothing more can be done. Any number of drivers may run, and die, at once."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time

from airflow_provider_batch._jobs.logs import LogFollower
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.key import owner_prefix, owner_prefix_of
from airflow_provider_batch._site.batcher import let_others_run
from airflow_provider_batch._site.control import release_recorded
from airflow_provider_batch._site.log import Log, OutageNotice, masked
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.time_limit import within
from airflow_provider_batch._tree.dispatch import Dispatcher, void
from airflow_provider_batch._tree.flight import Flight
from airflow_provider_batch._tree.harvest import Harvester
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node, NodeSubmission, Stage
from airflow_provider_batch._tree.state import TreeState
from airflow_provider_batch._tree.tree_log import TreeLog

_NODES_PER_HARVEST = 500
_QUEUED_RECORDS_SOUGHT = 200
_LATE_FILES_SECONDS = 2.0
_IDLE_SECONDS = 60.0


def is_settled(state: TreeState, node: Node | None) -> bool:
    """No job is in flight, and none can be submitted."""
    if node:
        return node.stage is not Stage.CLAIMED and (node.stage is not Stage.READY or bool(state.closed))
    return not state.submissions and (not state.ready or bool(state.closed))


class Driver:
    """With ``node`` None it drives the whole tree. Cancelling ``run`` leaves the jobs alone."""

    def __init__(self, journal: Journal, this: Try, node: Node | None, log: Log) -> None:
        log = masked(log, journal.state.secrets)
        self._journal, self._site, self._state = journal, journal.site, journal.state
        self._this, self._node, self._log = this, node, log
        self._rules = self._state.definition.spec.rules
        self._dispatcher = Dispatcher(journal, this, node, log)
        self._harvester = Harvester(self._site, self._state.definition)
        self._tree_log = TreeLog(self._site, self._state, log, in_detail=node is not None)
        self._notice = OutageNotice(log)
        self._flights: dict[NodeSubmission, Flight] = {}
        self._news = asyncio.Event()
        self._late_files_at = math.inf

    async def run(self) -> None:
        retry_outages, log = self._site.retry_outages, self._log
        own = owner_prefix(self._site.settings.deployment, self._this.owner)
        try:
            await retry_outages(
                lambda: void(self._journal, [k for k in self._state.intents if owner_prefix_of(k) == own]), log
            )
            while not is_settled(self._state, self._node):
                self._news.clear()
                if not await retry_outages(self._step, log):
                    await self._wait()
        finally:
            for flight in self._flights.values():
                flight.land()
        await retry_outages(self._tidy_up, log)

    async def _step(self) -> bool:
        """Return whether there is more to do at once. Safe to repeat after an outage at any point."""
        position = self._state.position
        await self._follow_claims()
        for number, flight in enumerate(list(self._flights.values()), 1):
            for node, status in await flight.take_news():
                self._tree_log.status(node, status)
            await let_others_run(number)
        outages = (flight.subscription.tracker.outage for flight in self._flights.values())
        self._notice.update(next(filter(None, outages), None))
        await self._harvest()
        await self._remove_spent_directories()
        is_busy = await self._dispatcher.submit_next()
        await self._follow_claims()
        sought = _QUEUED_RECORDS_SOUGHT
        for flight in () if is_busy else self._flights.values():
            sought -= flight.expect_files(sought)
        self._tree_log.progress(lambda: sum(flight.running for flight in self._flights.values()))
        return is_busy or self._state.position != position

    async def _wait(self) -> None:
        alarm = min(self._dispatcher.alarm, self._late_files_at)
        try:
            await within(min(_IDLE_SECONDS, max(0, alarm - time.monotonic())), self._news.wait())
        except TimeoutError:
            if not self._node:  # another driver may have moved the tree on
                await self._site.retry_outages(self._journal.append, self._log)

    async def _follow_claims(self) -> None:
        for submission, flight in list(self._flights.items()):
            flight.drop_settled()
            if flight.is_over:
                self._flights.pop(submission).land()
        node = self._node
        claimed = (
            self._state.submissions.values() if node is None else [node.submission] * (node.stage is Stage.CLAIMED)
        )
        for submission in [submission for submission in claimed if submission and submission not in self._flights]:
            is_fresh = self._dispatcher.take_if_fresh(submission.handle.key)
            await self._release(submission, is_fresh=is_fresh)
            if nodes := {member: each for member, each in submission.open.items() if node in (None, each)}:
                logs = LogFollower(self._site, self._log) if node else None
                self._flights[submission] = Flight(
                    self._site, submission, nodes, self._rules, self._news, self._log, logs, is_fresh=is_fresh
                )

    async def _release(self, submission: NodeSubmission, *, is_fresh: bool) -> None:
        if submission.released or submission.handle.user_hold:
            return
        if members := [member for member, node in submission.open.items() if node.after_cancel is None]:
            await release_recorded(self._site, submission.handle.only(members), self._log, is_fresh=is_fresh)
        await self._journal.append({"event": "released", "key": submission.handle.key})

    async def _harvest(self) -> None:
        now = time.monotonic()
        is_time_for_late_files = now >= self._late_files_at
        jobs = [
            ended
            for flight in self._flights.values()
            for ended in flight.ended.values()
            if (ended.status or self._harvester.is_good(ended)) and (is_time_for_late_files or not ended.is_late)
        ]
        if is_time_for_late_files:
            self._late_files_at = math.inf
            for ended in jobs:
                ended.waited += _LATE_FILES_SECONDS if ended.is_late and ended.status else 0
                ended.is_late = False
        if not jobs:
            return
        harvested, late = await self._harvester.harvest(jobs[:_NODES_PER_HARVEST])
        for ended in late:
            ended.is_late = True
            self._late_files_at = min(self._late_files_at, time.monotonic() + _LATE_FILES_SECONDS)
        if len(jobs) > len(harvested) + len(late):
            self._news.set()
        if harvested:
            for flight in self._flights.values():
                await flight.drain_logs()
            await self._journal.append(*(each.event for each in harvested))
            for each in harvested:
                self._tree_log.harvested(each)

    async def _remove_spent_directories(self) -> None:
        spent, self._state.spent = self._state.spent, []
        for start in range(0, len(spent), 5000):
            with contextlib.suppress(Outage):  # the tree's end removes whatever is left
                names = map(str, spent[start : start + 5000])
                await files.shell(
                    self._site.transport, 'cd -- "$1/tmp" && shift && rm -rf -- "$@"', self._journal.directory, *names
                )

    async def _tidy_up(self) -> None:
        await self._dispatcher.void_unsettled()
        if self._node is None:
            await void(self._journal, self._state.intents | self._state.voided)
        if self._state.is_done and not self._state.definition.is_array:
            await files.shell(self._site.transport, 'rm -rf -- "$1/tmp"', self._journal.directory)
