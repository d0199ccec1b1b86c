"""What the tasks that run nodes share: driving the journal, and cancelling its jobs when they are stopped."""

from __future__ import annotations

from airflow_provider_batch._airflow.leg import Deferral
from airflow_provider_batch._airflow.task import try_of
from airflow_provider_batch._airflow.tree_legs.base import TreeLeg, with_secrets
from airflow_provider_batch._model import errors
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._supervision.stop import (
    StopReason,
)
from airflow_provider_batch._tree import lifecycle
from airflow_provider_batch._tree.driver import Driver, is_settled
from airflow_provider_batch._tree.entry import TreeEntry
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.lifecycle import Seed
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch.triggers.tree import BatchTreeTrigger


class DrivingLeg(TreeLeg):
    _known_entry: TreeEntry | None = None  # after a clear, Airflow no longer lets this try read the store

    async def abandon(self, why: StopReason) -> None:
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

    async def _reset(self, journal: Journal, seed: Seed, entry: TreeEntry) -> None:
        this, cleared = try_of(self.context), self._was_cleared(entry)
        await lifecycle.reset(journal, this, with_secrets(seed).definition, cleared=cleared, since=entry.position)

    async def _drive(self, journal: Journal, node: Node | None) -> Deferral | None:
        this = try_of(self.context)
        if self.deferrable and not is_settled(journal.state, node):
            return Deferral(
                BatchTreeTrigger.driving(self._conn_id, journal.directory, this, node, self.event["deadline"])
            )
        await Driver(journal, this, node, self.log).run()
        return None


def job_status(job_id: str, state: State, directory: str, node: Node | None) -> JobStatus:
    failure = node.failure if node else None
    cause = failure.job_cause if failure else None
    return JobStatus(job_id, state, cause, reason=failure.message if failure else "", directory=directory)
