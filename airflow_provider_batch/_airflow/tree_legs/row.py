"""A leg of one row of a tree's ``wave_N``."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from airflow_provider_batch._airflow import verdicts
from airflow_provider_batch._airflow.task import push_job, try_of
from airflow_provider_batch._airflow.tree_legs.driving import DrivingLeg, job_status
from airflow_provider_batch._model.status import State
from airflow_provider_batch._tree import code, lifecycle
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Stage


@dataclass
class RowLeg(DrivingLeg):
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
        status = job_status(node.member, state, node.directory or self.directory, node)
        await push_job(self.context, status)
        if state is State.FAILED:  # node_retries is its whole budget, so Airflow's retries are not for this
            why = node.failure.message if node.failure else f"The tree was stopped, because {journal.state.closed}."
            raise verdicts.JobFailed(f"{node.label} failed. {why}", status)
        self.log.info("%s succeeded. Its files are in %s", node.label, node.directory)
        return None
