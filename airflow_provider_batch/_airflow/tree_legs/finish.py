"""A leg of a tree's ``finish``."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Any

from airflow_provider_batch._airflow import verdicts
from airflow_provider_batch._airflow.tree_legs.driving import DrivingLeg
from airflow_provider_batch._tree import code, report, statistics
from airflow_provider_batch._tree.entry import TreeEntry
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.lifecycle import Seed


@dataclass
class FinishLeg(DrivingLeg):
    """Drives all that remains of the journal that ``start`` has ``offered``."""

    seed: Seed
    offered: str
    report_all_logs: bool

    async def advance(self) -> Any:
        journal = await self._take_up(await self._load())
        if deferral := await self._drive(journal, None):
            return deferral
        usage = await statistics.collect(journal)
        self.log.info("Statistics:\n%s", statistics.as_table(usage))
        await asyncio.to_thread(self.context["ti"].xcom_push, "statistics", usage)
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
