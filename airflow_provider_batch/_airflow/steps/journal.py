"""What the tasks of a tree or an array share: an entry in the state store, and a journal to begin or to drive."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from airflow_provider_batch._airflow.connections import settings_of
from airflow_provider_batch._airflow.masking import secrets_in
from airflow_provider_batch._airflow.steps.base import Step, TreeWait, Wait
from airflow_provider_batch._airflow.task import load_entry, save_entry, try_of
from airflow_provider_batch._jobs.attempts import wait_until_gone
from airflow_provider_batch._jobs.stop import StopReason
from airflow_provider_batch._model import errors
from airflow_provider_batch._model.attempt import TREE_STORE_KEY, TreeEntry
from airflow_provider_batch._model.errors import AccessDenied, InvalidInput, SubmitRefused
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree import lifecycle
from airflow_provider_batch._tree.driver import Driver, is_settled
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.lifecycle import TreeStart
from airflow_provider_batch._tree.nodes import Node


def with_secrets(start: TreeStart) -> TreeStart:
    secrets = secrets_in(start.definition.spec_fields, start.first)
    return replace(start, definition=replace(start.definition, secrets=secrets)) if secrets else start


class JournalStep(Step):
    async def stop(self, why: StopReason) -> None:
        """Only a task that drives has jobs."""

    @property
    def _conn_id(self) -> str:
        return self.site.settings.conn_id

    async def _load(self) -> TreeEntry | None:
        stored = await load_entry(self.context, TREE_STORE_KEY)
        return TreeEntry.from_json(stored) if stored else None

    async def _save(self, entry: TreeEntry) -> TreeEntry:
        await save_entry(self.context, TREE_STORE_KEY, entry.to_json(), may_expire=entry.is_done)
        return entry

    def _entry(self, journal: Journal, **details: Any) -> TreeEntry:
        marks = try_of(self.context).marks
        return TreeEntry(self._conn_id, journal.directory, position=journal.state.position, **marks, **details)

    def _is_of_this_try(self, entry: TreeEntry) -> bool:
        return entry.try_number == try_of(self.context).number and not self._was_cleared(entry)

    def _was_cleared(self, entry: TreeEntry) -> bool:
        return try_of(self.context).follows_a_clear_of(entry)

    def _has_changed(self, entry: TreeEntry, start: TreeStart) -> bool:
        return (entry.conn_id, entry.fingerprint) != (self._conn_id, start.fingerprint)

    async def _begin_afresh(self, start: TreeStart, previous: TreeEntry | None, **details: Any) -> Journal:
        if previous and not previous.is_done:
            await self._cancel_and_wait(previous)
        try:
            journal = await lifecycle.begin(self.site, try_of(self.context).owner, with_secrets(start))
        except AccessDenied as denial:
            raise SubmitRefused(str(denial), permanent=False) from None
        await self._save(self._entry(journal, fingerprint=start.fingerprint, **details))
        self.log.info("The journal is in %s", journal.directory)
        return journal

    async def _cancel_and_wait(self, previous: TreeEntry) -> None:
        """Return only when no job of the earlier journal can run any more."""
        try:
            async with Site(await settings_of(previous.conn_id)) as site:
                journal = await Journal.open(site, previous.directory)

                async def is_gone() -> bool:
                    return journal.state.is_done or await lifecycle.close(journal)

                await wait_until_gone(site, is_gone, "The jobs of an earlier try have not ended yet")
        except InvalidInput as error:  # or no clear could ever run this task again
            self.log.warning("The jobs of an earlier try are out of reach, and may still be running. %s", error)


class DrivingStep(JournalStep):
    _known_entry: TreeEntry | None = None  # after a clear, Airflow no longer lets this try read the store

    async def stop(self, why: StopReason) -> None:
        try:
            if entry := self._known_entry or await self._load():
                journal = await Journal.open(self.site, entry.directory)
                node = None if entry.node is None else journal.state.nodes[entry.node]
                await lifecycle.stop_jobs(journal, try_of(self.context), node, why)
        except errors.BatchError as error:
            self.log.warning("Could not cancel the jobs. The next try will, or `airflow batch reap`. %s", error)

    async def _save(self, entry: TreeEntry) -> TreeEntry:
        self._known_entry = entry
        return await super()._save(entry)

    async def _reset(self, journal: Journal, start: TreeStart, entry: TreeEntry) -> None:
        this, cleared = try_of(self.context), self._was_cleared(entry)
        await lifecycle.reset(journal, this, with_secrets(start).definition, cleared=cleared, since=entry.position)

    async def _drive(self, journal: Journal, node: Node | None) -> Wait | None:
        this = try_of(self.context)
        if self.deferrable and not is_settled(journal.state, node):
            return TreeWait(journal.directory, this, node)
        await Driver(journal, this, node, self.log).run()
        return None


def job_status(job_id: str, state: State, directory: str, node: Node | None) -> JobStatus:
    failure = node.failure if node else None
    cause = failure.job_cause if failure else None
    return JobStatus(job_id, state, cause, reason=failure.message if failure else "", directory=directory)
