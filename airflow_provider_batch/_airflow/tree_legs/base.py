"""What all tasks of a tree or an array do: keep an entry in the state store, and begin a journal."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from airflow_provider_batch._airflow.connections import settings_of
from airflow_provider_batch._airflow.leg import Leg
from airflow_provider_batch._airflow.masking import secrets_in
from airflow_provider_batch._airflow.task import load_entry, save_entry, try_of
from airflow_provider_batch._model.errors import AccessDenied, InvalidInput, SubmitRefused
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._supervision.stop import (
    StopReason,
)
from airflow_provider_batch._supervision.succession import wait_until_gone
from airflow_provider_batch._tree import lifecycle
from airflow_provider_batch._tree.entry import STORE_KEY, TreeEntry
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.lifecycle import Seed


def with_secrets(seed: Seed) -> Seed:
    secrets = secrets_in(seed.definition.spec_fields, seed.first)
    return replace(seed, definition=replace(seed.definition, secrets=secrets)) if secrets else seed


class TreeLeg(Leg):
    async def abandon(self, why: StopReason) -> None:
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
        marks = try_of(self.context).marks
        return TreeEntry(self._conn_id, journal.directory, position=journal.state.position, **marks, **details)

    def _is_of_this_try(self, entry: TreeEntry) -> bool:
        return entry.try_number == try_of(self.context).number and not self._was_cleared(entry)

    def _was_cleared(self, entry: TreeEntry) -> bool:
        return try_of(self.context).follows_a_clear_of(entry)

    def _has_changed(self, entry: TreeEntry, seed: Seed) -> bool:
        return (entry.conn_id, entry.fingerprint) != (self._conn_id, seed.fingerprint)

    async def _begin_afresh(self, seed: Seed, previous: TreeEntry | None, **details: Any) -> Journal:
        if previous and not previous.is_done:
            await self._retire(previous)
        try:
            journal = await lifecycle.begin(self.site, try_of(self.context).owner, with_secrets(seed))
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

                async def is_gone() -> bool:
                    return journal.state.is_done or await lifecycle.close(journal)

                await wait_until_gone(site, is_gone, "The jobs of an earlier try have not ended yet")
        except InvalidInput as error:  # or no clear could ever run this task again
            self.log.warning("The jobs of an earlier try are out of reach, and may still be running. %s", error)
