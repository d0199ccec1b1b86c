"""A step of an array's task."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from airflow_provider_batch._airflow import verdicts
from airflow_provider_batch._airflow.steps.journal import DrivingStep, job_status
from airflow_provider_batch._airflow.task import push_job
from airflow_provider_batch._model import errors
from airflow_provider_batch._model.attempt import TreeEntry
from airflow_provider_batch._model.status import State
from airflow_provider_batch._tree import lifecycle, report
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.lifecycle import TreeStart


@dataclass
class ArrayStep(DrivingStep):
    start: TreeStart

    async def advance(self) -> Any:
        journal = await self._take_up(await self._load())
        if wait := await self._drive(journal, None):
            return wait
        state, spec = journal.state, self.start.definition.spec
        if state.is_done:
            await lifecycle.fetch_item_outputs(journal, spec, self.log)
        first = next((node.submission.handle.job_id for node in state.nodes if node.submission), "")
        worst = next(iter(state.failed.values()), None)
        status = job_status(first, State.SUCCEEDED if state.is_done else State.FAILED, journal.directory, worst)
        await push_job(self.context, status := replace(status, usage=report.usage_of(state), requested=spec.resources))
        if not state.is_done:
            error_type = verdicts.JobFailed if report.is_hopeless(state) else errors.JobFailed
            raise error_type(report.describe_failures(journal), status)
        results = await journal.result()
        if self._known_entry:
            await self._save(replace(self._known_entry, is_done=True))
        self.log.info("All %d items succeeded, with %d retries", len(state.nodes) - 1, state.totals["item"].retries)
        return results

    async def _take_up(self, entry: TreeEntry | None) -> Journal:
        if entry and self._is_of_this_try(entry):
            return await Journal.open(self.site, entry.directory)
        if entry is None or self._has_changed(entry, self.start) or (entry.is_done and self._was_cleared(entry)):
            return await self._begin_afresh(self.start, entry)
        journal = await self._open_unless_given_up(entry)
        if journal is None or journal.state.closed:
            return await self._begin_afresh(self.start, entry)
        await self._reset(journal, self.start, entry)
        await self._save(self._entry(journal, fingerprint=entry.fingerprint))
        return journal
