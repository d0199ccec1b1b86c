"""The steps of an array's task, and of a tree's: ``start``, ``plan_N``, the rows of ``wave_N``, and ``finish``."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from airflow_provider_batch._airflow import verdicts
from airflow_provider_batch._airflow.steps.journal import DrivingStep, JournalStep, job_status
from airflow_provider_batch._airflow.task import push_job, try_of
from airflow_provider_batch._jobs import reuse
from airflow_provider_batch._model import errors
from airflow_provider_batch._model.attempt import TreeEntry
from airflow_provider_batch._model.errors import Unreadable
from airflow_provider_batch._model.products import Delivery, Output
from airflow_provider_batch._model.status import State
from airflow_provider_batch._tree import delivery, lifecycle, report
from airflow_provider_batch._tree.journal import Journal, ship_code
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.start import TreeStart


@dataclass
class ArrayStep(DrivingStep):
    start: TreeStart

    async def advance(self) -> Any:
        journal = await self._take_up(await self._load())
        if wait := await self._drive(journal, None):
            return wait
        state, spec, answer = journal.state, self.start.definition.spec, await self._deliver(journal)
        first = next((node.submission.handle.job_id for node in state.nodes if node.submission), "")
        worst = next(iter(state.failed.values()), None)
        status = job_status(first, State.SUCCEEDED if state.is_done else State.FAILED, journal.directory, worst)
        status = replace(status, usage=report.usage_of(state), requested=spec.resources)
        await push_job(self.context, status, **({"reused_from": delivery.sources_of(state)} if spec.reuse else {}))
        if not state.is_done:
            error_type = verdicts.JobFailed if report.is_hopeless(state) else errors.JobFailed
            raise error_type(report.describe_failures(journal), status)
        if self._known_entry:  # with reuse, a clear must find that the task had succeeded, however late it comes
            await self._save(replace(self._known_entry, is_done=True), may_expire=not spec.reuse)
        self.log.info("All %d items succeeded, with %d retries", len(state.nodes) - 1, state.totals["item"].retries)
        if advice := report.advice_on_pilots(state):
            self.log.info("%s", advice)
        return answer

    async def _deliver(self, journal: Journal) -> Delivery | None:
        """Items that have succeeded are kept for reuse, even if others have failed."""
        state, spec, owner = journal.state, self.start.definition.spec, try_of(self.context).owner
        outputs = await self._collect(journal) if state.is_done or spec.reuse else {}
        return await delivery.deliver_items(journal, spec, owner, outputs, self.log) if state.is_done else None

    async def _collect(self, journal: Journal) -> dict[Node, Output]:
        spec, owner = self.start.definition.spec, try_of(self.context).owner
        outputs = await delivery.item_outputs(journal, spec, owner, self.log)
        if entries := delivery.entries_for(outputs, owner):
            await reuse.remember(self.site, spec, self.start.items, entries, journal.state.secrets, self.log)
        return outputs

    async def _take_up(self, entry: TreeEntry | None) -> Journal:
        if entry and self._is_of_this_try(entry):
            return await Journal.open(self.site, entry.directory)
        if entry is None or self._has_changed(entry, self.start) or (entry.is_done and self._was_cleared(entry)):
            return await self._begin_afresh(self.start, entry)
        journal = await self._open_unless_given_up(entry)
        if journal is None or journal.state.closed:
            return await self._begin_afresh(self.start, entry)
        if self.start.definition.spec.reuse and self._was_cleared(entry):
            # Files may have changed since the last decision. What has succeeded and still holds is found again.
            await self._collect(journal)
            return await self._begin_afresh(self.start, entry)
        await self._reset(journal, self.start, entry)
        await self._save(self._entry(journal, fingerprint=entry.fingerprint))
        return journal


@dataclass
class StartStep(JournalStep):
    start: TreeStart

    async def advance(self) -> str:
        entry = await self._load()
        if entry and not self._was_cleared(entry) and not self._has_changed(entry, self.start):
            return entry.directory
        return (await self._begin_afresh(self.start, entry)).directory


@dataclass
class PlanStep(JournalStep):
    directory: str
    wave: int
    most: int

    async def advance(self) -> list[dict[str, Any]]:
        nodes = await lifecycle.plan(await Journal.open(self.site, self.directory), self.wave, self.most)
        self.log.info("Wave %d has %d nodes", self.wave, len(nodes))
        return [{"journal": self.directory, "id": node.id, "label": node.label} for node in nodes]


@dataclass
class RowStep(DrivingStep):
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
        if not (entry and self._is_of_this_try(entry)):
            if node.stage is Stage.COMMITTED:
                self.log.info("%s has succeeded already, so nothing is run again. Clear `start` for that.", node.label)
            elif entry:
                await ship_code(journal, self.modules())
                await lifecycle.reset_node(
                    journal,
                    try_of(self.context),
                    node,
                    cleared=self._was_cleared(entry),
                    with_finish=self.is_finish_to_come(),
                )
            await self._save(self._entry(journal, node=node.id))
        if wait := await self._drive(journal, node):
            return wait

        state = State.SUCCEEDED if node.stage is Stage.COMMITTED else State.FAILED
        status = job_status(node.member, state, node.directory or self.directory, node)
        await push_job(self.context, status)
        if state is State.FAILED:  # node_retries is its whole budget, so Airflow's retries are not for this
            why = node.failure.message if node.failure else f"The tree was stopped, because {journal.state.closed}."
            raise verdicts.JobFailed(f"{node.label} failed. {why}", status)
        self.log.info("%s succeeded. Its files are in %s", node.label, node.directory)
        return None


@dataclass
class FinishStep(DrivingStep):
    """Drives all that remains of the journal that ``start`` has ``offered``."""

    start: TreeStart
    offered: str
    report_all_logs: bool

    async def advance(self) -> Any:
        journal = await self._take_up(await self._load())
        if wait := await self._drive(journal, None):
            return wait
        usage = report.statistics(journal.state)
        self.log.info("Statistics:\n%s", report.statistics_table(usage))
        await asyncio.to_thread(self.context["ti"].xcom_push, "statistics", usage)
        if self.report_all_logs:
            await report.log_all_output(journal, self.log)
        if not journal.state.is_done:
            raise verdicts.JobFailed(report.describe_failures(journal))
        return await delivery.deliver_tree(journal, self.start.definition.spec, try_of(self.context).owner, self.log)

    async def _take_up(self, entry: TreeEntry | None) -> Journal:
        if entry and entry.offered != self.offered:
            await self._see_gone(entry)
            entry = None
        if entry is None:
            return await self._take_up_offered()
        if self._is_of_this_try(entry):
            return await Journal.open(self.site, entry.directory)
        journal = None if self._has_changed(entry, self.start) else await self._open_unless_given_up(entry)
        if journal is None:
            self.log.warning("The tree's arguments have changed, or it cannot go on, so it begins afresh")
            return await self._begin_afresh(self.start, entry, offered=self.offered)
        await self._reset(journal, self.start, entry)
        await self._save(self._entry(journal, fingerprint=self.start.fingerprint, offered=self.offered))
        return journal

    async def _take_up_offered(self) -> Journal:
        marks = try_of(self.context).marks
        entry = TreeEntry(
            self._conn_id, self.offered, fingerprint=self.start.fingerprint, offered=self.offered, **marks
        )
        try:
            journal = await Journal.open(self.site, self.offered)
        except Unreadable:
            await self._save(entry)  # so that a clear is known for one
            raise
        if journal.state.definition.begun_from != self.start.fingerprint:
            # Beginning afresh here would run every tree twice whose arguments render differently in each task.
            self.log.warning(
                "The tree began with other arguments than these, and keeps them. Clear `start` to change that."
            )
        await self._save(replace(entry, position=journal.state.position))
        return journal
