"""The legs of the tasks that begin, plan and drive a tree or an array."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from airflow_provider_batch._airflow import verdicts
from airflow_provider_batch._airflow.connections import settings_of
from airflow_provider_batch._airflow.leg import Deferral, Leg
from airflow_provider_batch._airflow.task import load_entry, push_job, save_entry, try_of
from airflow_provider_batch._model import errors
from airflow_provider_batch._model.errors import AccessDenied, InvalidInput, SubmitRefused
from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._supervision.submit_once import Later
from airflow_provider_batch._tree import code, lifecycle, report
from airflow_provider_batch._tree.driver import Driver, is_settled
from airflow_provider_batch._tree.entry import STORE_KEY, TreeEntry
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.lifecycle import Seed
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch.triggers.tree import BatchTreeTrigger

_RETIRE_SECONDS = 15


class _TreeLeg(Leg):
    async def abandon(self, reason: str) -> None:
        """Only a task that drives has jobs."""

    @property
    def _conn_id(self) -> str:
        return self.site.settings.conn_id

    async def _load(self) -> TreeEntry | None:
        stored = await load_entry(self.context, STORE_KEY)
        return TreeEntry.from_json(stored) if stored else None

    async def _save(self, entry: TreeEntry) -> TreeEntry:
        await save_entry(self.context, STORE_KEY, entry.to_json(), may_expire=entry.is_done)
        return entry

    def _entry(self, journal: Journal, **details: Any) -> TreeEntry:
        this = try_of(self.context)
        return TreeEntry(
            self._conn_id, journal.directory, this.number, this.max_tries, position=journal.state.position, **details
        )

    def _is_of_this_try(self, entry: TreeEntry) -> bool:
        return entry.try_number == try_of(self.context).number and not self._was_cleared(entry)

    def _was_cleared(self, entry: TreeEntry) -> bool:
        return entry.max_tries != try_of(self.context).max_tries

    def _has_changed(self, entry: TreeEntry, seed: Seed) -> bool:
        return (entry.conn_id, entry.fingerprint) != (self._conn_id, seed.fingerprint)

    async def _begin_afresh(self, seed: Seed, previous: TreeEntry | None, **details: Any) -> Journal:
        if previous and not previous.is_done:
            await self._retire(previous)
        try:
            journal = await lifecycle.begin(self.site, try_of(self.context).owner, seed)
        except AccessDenied as denial:
            raise SubmitRefused(str(denial), permanent=False) from None
        await self._save(self._entry(journal, fingerprint=seed.fingerprint, **details))
        self.log.info("The journal is in %s", journal.directory)
        return journal

    async def _retire(self, previous: TreeEntry) -> None:
        """Return only when no job of the earlier journal can run any more."""
        try:
            async with Site(await settings_of(previous.conn_id)) as site:
                journal = await Journal.open(site, previous.directory)
                deadline = time.monotonic() + _RETIRE_SECONDS
                while not journal.state.is_done and not await lifecycle.close(journal):
                    if time.monotonic() > deadline:
                        raise Later(_RETIRE_SECONDS, "The jobs of an earlier try have not ended yet")
                    await asyncio.sleep(min(3, site.settings.poll_interval))
        except InvalidInput as error:  # or no clear could ever run this task again
            self.log.warning("The jobs of an earlier try are out of reach, and may still be running. %s", error)


@dataclass
class StartLeg(_TreeLeg):
    seed: Seed

    async def advance(self) -> str:
        entry = await self._load()
        if entry and not self._was_cleared(entry) and not self._has_changed(entry, self.seed):
            return entry.directory
        return (await self._begin_afresh(self.seed, entry)).directory


@dataclass
class PlanLeg(_TreeLeg):
    directory: str
    wave: int
    most: int

    async def advance(self) -> list[dict[str, Any]]:
        nodes = await lifecycle.plan(await Journal.open(self.site, self.directory), self.wave, self.most)
        self.log.info("Wave %d has %d nodes", self.wave, len(nodes))
        return [{"journal": self.directory, "id": node.id, "label": node.label} for node in nodes]


class _DrivingLeg(_TreeLeg):
    _known_entry: TreeEntry | None = None  # after a clear, Airflow no longer lets this try read the store

    async def abandon(self, reason: str) -> None:
        try:
            if entry := self._known_entry or await self._load():
                journal = await Journal.open(self.site, entry.directory)
                node = None if entry.node is None else journal.state.nodes[entry.node]
                await lifecycle.stop(journal, try_of(self.context), node, reason)
        except errors.BatchError as error:
            self.log.warning("Could not cancel the jobs. The next try will, or `airflow batch reap`. %s", error)

    async def _save(self, entry: TreeEntry) -> TreeEntry:
        self._known_entry = entry
        return await super()._save(entry)

    async def _reset(self, journal: Journal, seed: Seed, entry: TreeEntry) -> None:
        this, cleared = try_of(self.context), self._was_cleared(entry)
        await lifecycle.reset(journal, this, seed.definition, cleared=cleared, since=entry.position)

    async def _drive(self, journal: Journal, node: Node | None) -> Deferral | None:
        this = try_of(self.context)
        if self.deferrable and not is_settled(journal.state, node):
            return Deferral(
                BatchTreeTrigger.driving(self._conn_id, journal.directory, this, node, self.event["deadline"])
            )
        await Driver(journal, this, node, self.log).run()
        return None


@dataclass
class RowLeg(_DrivingLeg):
    """One node of a wave."""

    directory: str
    node_id: int
    modules: Callable[[], dict[str, str]]
    is_finish_to_come: Callable[[], bool]

    async def advance(self) -> Any:
        journal = await Journal.open(self.site, self.directory)
        node = journal.state.nodes[self.node_id]
        entry = await self._load()
        if entry and (entry.directory, entry.node) != (self.directory, self.node_id):
            entry = None
        if entry and self._is_of_this_try(entry):
            self._known_entry = entry
        else:
            if node.stage is Stage.COMMITTED:
                self.log.info("%s has succeeded already, so nothing is run again. Clear `start` for that.", node.label)
            elif entry:
                await code.ship(journal, self.modules())
                await lifecycle.reset_node(
                    journal,
                    try_of(self.context),
                    node,
                    cleared=self._was_cleared(entry),
                    with_finish=self.is_finish_to_come(),
                )
            await self._save(self._entry(journal, node=node.id))
        if deferral := await self._drive(journal, node):
            return deferral

        state = State.SUCCEEDED if node.stage is Stage.COMMITTED else State.FAILED
        status = _status(node.member, state, node.directory or self.directory, node)
        await push_job(self.context, status)
        if state is State.FAILED:  # node_retries is its whole budget, so Airflow's retries are not for this
            why = node.failure.message if node.failure else f"The tree was stopped, because {journal.state.closed}."
            raise verdicts.JobFailed(f"{node.label} failed. {why}", status)
        self.log.info("%s succeeded. Its files are in %s", node.label, node.directory)
        return None


@dataclass
class FinishLeg(_DrivingLeg):
    """Drives all that remains of the journal that ``start`` has ``offered``."""

    seed: Seed
    offered: str
    report_all_logs: bool

    async def advance(self) -> Any:
        journal = await self._take_up(await self._load())
        if deferral := await self._drive(journal, None):
            return deferral
        statistics = await report.statistics(journal)
        self.log.info("Statistics:\n%s", report.statistics_table(statistics))
        await asyncio.to_thread(self.context["ti"].xcom_push, "statistics", statistics)
        if self.report_all_logs:
            await report.log_all_output(journal, self.log)
        if not journal.state.is_done:
            raise verdicts.JobFailed(report.describe_failures(journal))
        return journal.state.result

    async def _take_up(self, entry: TreeEntry | None) -> Journal:
        if entry and entry.offered != self.offered:
            if entry.directory != entry.offered:
                await self._retire(entry)
            entry = None
        if entry and not self._is_of_this_try(entry) and self._has_changed(entry, self.seed):
            self.log.warning("The tree's arguments have changed since the last try, so it begins afresh")
            return await self._begin_afresh(self.seed, entry, offered=self.offered)
        journal = await Journal.open(self.site, entry.directory if entry else self.offered)
        if entry and self._is_of_this_try(entry):
            self._known_entry = entry
            return journal
        if entry:
            await code.ship(journal, self.seed.modules)
            await self._reset(journal, self.seed, entry)
        elif journal.state.definition.begun_from != self.seed.fingerprint:
            # Beginning afresh here would run every tree twice whose arguments render differently in each task.
            self.log.warning(
                "The tree began with other arguments than these, and keeps them. Clear `start` to change that."
            )
        await self._save(self._entry(journal, fingerprint=self.seed.fingerprint, offered=self.offered))
        return journal


@dataclass
class ArrayLeg(_DrivingLeg):
    seed: Seed

    async def advance(self) -> Any:
        journal = await self._take_up(await self._load())
        if deferral := await self._drive(journal, None):
            return deferral
        state = journal.state
        first = next((node.batch.handle.job_id for node in state.nodes if node.batch), "")
        worst = next(iter(state.failed.values()), None)
        status = _status(first, State.SUCCEEDED if state.is_done else State.FAILED, journal.directory, worst)
        await push_job(self.context, status)
        if not state.is_done:
            error_type = verdicts.JobFailed if report.is_hopeless(state) else errors.JobFailed
            raise error_type(report.describe_failures(journal), status)
        await lifecycle.fetch_item_outputs(journal, self.seed.definition.spec, self.log)
        if self._known_entry:
            await self._save(replace(self._known_entry, is_done=True))
        self.log.info("All %d items succeeded, with %d retries", len(state.nodes) - 1, state.totals["item"].retries)
        return state.result

    async def _take_up(self, entry: TreeEntry | None) -> Journal:
        if entry and self._is_of_this_try(entry):
            self._known_entry = entry
            return await Journal.open(self.site, entry.directory)
        if entry is None or self._has_changed(entry, self.seed) or (entry.is_done and self._was_cleared(entry)):
            return await self._begin_afresh(self.seed, entry)
        try:
            journal = await Journal.open(self.site, entry.directory)
        except InvalidInput:
            if not self._was_cleared(entry):
                raise
            return await self._begin_afresh(self.seed, entry)
        if journal.state.closed:
            return await self._begin_afresh(self.seed, entry)
        await self._reset(journal, self.seed, entry)
        await self._save(self._entry(journal, fingerprint=entry.fingerprint))
        return journal


def _status(job_id: str, state: State, directory: str, node: Node | None) -> JobStatus:
    failure = node.failure if node else None
    cause = next((each for each in Cause if failure and each == failure.cause), None)
    return JobStatus(job_id, state, cause, reason=failure.message if failure else "", directory=directory)
