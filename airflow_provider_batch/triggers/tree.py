"""Driving a job tree or an array in the triggerer."""

from __future__ import annotations

from typing import Any

from airflow_provider_batch._jobs.stop import StopReason
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import InvalidInput, SubmitRefused, Unreadable
from airflow_provider_batch._model.stored import decode, encode
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree import lifecycle
from airflow_provider_batch._tree.driver import Driver
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch.triggers._base import BaseBatchTrigger


class BatchTreeTrigger(BaseBatchTrigger):
    """Submits and follows one node, or all, until nothing more can be done. The outcome is in the journal."""

    @classmethod
    def driving(
        cls, conn_id: str, directory: str, this: Try, node: int | None, deadline: float | None
    ) -> BatchTreeTrigger:
        return cls(conn_id, {"journal": directory, "try": encode(this), "node": node}, deadline)

    async def wait(self, site: Site) -> dict[str, Any]:
        journal = await site.retry_outages(lambda: Journal.open(site, self.work["journal"]), self.log)
        node = None if self.work["node"] is None else journal.state.nodes[self.work["node"]]
        try:
            await Driver(journal, decode(Try, self.work["try"]), node, self.log).run()
        except (SubmitRefused, InvalidInput) as refusal:
            if isinstance(refusal, Unreadable):
                raise
            return {"refused": journal.state.secrets.hide(str(refusal))}
        return {}

    async def stop(self, site: Site, why: StopReason) -> None:
        self.log.warning("Cancelling the task's jobs: %s", why)
        await lifecycle.stop_jobs(site, self.work["journal"], decode(Try, self.work["try"]), self.work["node"], why)
