"""What the tasks of a tree or an array share: an entry in the state store, and a journal to begin or to drive."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from airflow_provider_batch._airflow.connections import settings_of
from airflow_provider_batch._airflow.steps.base import Pause, Step, TreeWait, Wait
from airflow_provider_batch._airflow.task import count_in_this_try, load_entry, save_entry, secrets_in, try_of
from airflow_provider_batch._jobs.refusals import wait_or_give_up
from airflow_provider_batch._jobs.stop import StopReason, see_unrecorded_gone
from airflow_provider_batch._model import errors
from airflow_provider_batch._model.attempt import TREE_STORE_KEY, TreeEntry
from airflow_provider_batch._model.errors import (
    InvalidInput,
    MissingCommand,
    Outage,
    SubmitRefused,
    TooNew,
    Unreadable,
)
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._site.log import unless_damaged
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.inputs import send_inputs
from airflow_provider_batch._tree import lifecycle
from airflow_provider_batch._tree.driver import Driver, is_settled
from airflow_provider_batch._tree.journal import Journal, ship_code
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch._tree.start import TreeStart, begin, made_ready, ready_again


def with_secrets(start: TreeStart) -> TreeStart:
    secrets = secrets_in(start.definition.spec_fields, start.first)
    return replace(start, definition=replace(start.definition, secrets=secrets)) if secrets else start


class JournalStep(Step):
    _known_entry: TreeEntry | None = None  # after a clear, Airflow no longer lets this try read the store
    _had_entry = False

    async def stop(self, why: StopReason) -> None:
        """Only a task that drives has jobs."""

    @property
    def _conn_id(self) -> str:
        return self.site.settings.conn_id

    async def _load(self) -> TreeEntry | None:
        if self._known_entry is None:
            stored = self.event.get("entry") or await load_entry(self.context, TREE_STORE_KEY)
            self._had_entry = stored is not None
            with unless_damaged(self.log):
                self._known_entry = None if stored is None else TreeEntry.from_json(stored)
        return self._known_entry

    async def _save(self, entry: TreeEntry, *, may_expire: bool = False) -> None:
        await save_entry(self.context, TREE_STORE_KEY, entry.to_json(), may_expire=may_expire)
        self._known_entry = entry

    def _entry(self, journal: Journal, **details: Any) -> TreeEntry:
        marks, details["checkpoints"] = try_of(self.context).marks, journal.state.definition.checkpoints
        return TreeEntry(self._conn_id, journal.directory, position=journal.state.position, **marks, **details)

    def _is_of_this_try(self, entry: TreeEntry) -> bool:
        return entry.try_number == try_of(self.context).number and not self._was_cleared(entry)

    def _was_cleared(self, entry: TreeEntry) -> bool:
        return try_of(self.context).follows_a_clear_of(entry)

    def _has_changed(self, entry: TreeEntry, start: TreeStart) -> bool:
        return (entry.conn_id, entry.fingerprint) != (self._conn_id, start.fingerprint)

    async def _begin_afresh(self, start: TreeStart, previous: TreeEntry | None, **details: Any) -> Journal:
        await self._see_gone(previous)
        owner, is_anew = try_of(self.context).owner, bool(previous and previous.is_done and self._was_cleared(previous))
        if previous and previous.checkpoints and previous.conn_id == self._conn_id:
            if previous.is_done:
                self.log.info(
                    "The task had succeeded, so it does not go on from its checkpoints in %s", previous.checkpoints
                )
            else:
                start = replace(start, definition=replace(start.definition, checkpoints=previous.checkpoints))
        try:
            ready = await made_ready(self.site, with_secrets(start), owner, settings_of, self.log, is_anew=is_anew)
            journal = await begin(self.site, owner, ready)
        except (SubmitRefused, Outage) as refusal:
            count = await count_in_this_try(self.context, "refusals")
            raise wait_or_give_up(self.site, refusal, [str(refusal)] * count) from None
        await self._save(self._entry(journal, fingerprint=start.fingerprint, **details))
        self.log.info("The journal is in %s", journal.directory)
        return journal

    async def _see_gone(self, previous: TreeEntry | None) -> None:
        """Return only when no job of an earlier journal can run any more."""
        this = try_of(self.context)
        if previous is None:
            last_try = this.number if self.event.get("trigger_failure") else this.number - 1
            await see_unrecorded_gone(self.site, this.owner, last_try, self.log, had_entry=self._had_entry)
        elif not previous.is_done:
            try:
                async with Site(await settings_of(previous.conn_id)) as site:
                    await lifecycle.see_gone(site, previous.directory, this, self.log)
            except (MissingCommand, TooNew):
                raise
            except InvalidInput as error:  # or no clear could ever run this task again
                self.log.warning("The jobs of an earlier try are out of reach, and may still be running. %s", error)


class DrivingStep(JournalStep):
    def pause(self, seconds: float) -> Pause:
        entry = self._known_entry
        return Pause(seconds, tree=TreeWait(entry.directory, try_of(self.context), entry.node) if entry else None)

    async def stop(self, why: StopReason) -> None:
        try:
            if entry := await self._load():
                await lifecycle.stop_jobs(self.site, entry.directory, try_of(self.context), entry.node, why)
        except errors.BatchError as error:
            self.log.warning("Could not cancel the jobs. The next try will, or `airflow batch reap`. %s", error)

    async def _open_unless_given_up(self, entry: TreeEntry) -> Journal | None:
        """For a new try. None if it was cleared, and its journal is damaged or closed."""
        try:
            journal = await Journal.open(self.site, entry.directory)
        except Unreadable as error:
            if isinstance(error, TooNew) or not self._was_cleared(entry):
                raise
            return None
        return None if journal.state.closed and self._was_cleared(entry) else journal

    async def _reset(self, journal: Journal, start: TreeStart, entry: TreeEntry) -> None:
        this, cleared, definition = try_of(self.context), self._was_cleared(entry), with_secrets(start).definition
        if not journal.state.is_done:
            definition = await ready_again(journal, definition, this.owner, settings_of, self.log)
            await ship_code(journal, start.modules)
            await send_inputs(self.site, definition.spec, journal.directory, None, shared=True, again=cleared)
        await lifecycle.reset(journal, this, definition, cleared=cleared, since=entry.position)

    async def _drive(self, journal: Journal, node: Node | None) -> Wait | None:
        this, entry = try_of(self.context), self._known_entry
        if self.deferrable and not is_settled(journal.state, node):
            return TreeWait(
                journal.directory, this, node.id if node else None, entry=entry.to_json() if entry else None
            )
        await Driver(journal, this, node, self.log).run()
        return None


def job_status(job_id: str, state: State, directory: str, node: Node | None) -> JobStatus:
    failure = node.failure if node else None
    cause = failure.job_cause if failure else None
    status = JobStatus(job_id, state, cause, reason=failure.message if failure else "", directory=directory)
    return replace(status, requested=node.request.resources) if node else status
