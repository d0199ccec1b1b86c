"""Where a task's next attempt takes up its DAG."""

from __future__ import annotations

from airflow_provider_batch._model.attempt import Attempt
from airflow_provider_batch._model.dag import Resumption, is_dag
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._supervision import successors
from airflow_provider_batch._supervision.site import Site


async def resumption_after(site: Site, previous: Attempt) -> Resumption | None:
    """A retry and a clear alike go on from a DAG that did not end well. The renderer checks that it is the same DAG."""
    if previous.conn_id != site.settings.conn_id:
        return None
    if previous.handle is None:
        return previous.resumption
    if not is_dag(previous.handle) or (
        previous.outcome and previous.outcome.verdict in (Verdict.SUCCESS, Verdict.SKIP)
    ):
        return None
    latest = (await successors.line_of(site, previous.handle))[-1]
    return Resumption(latest.directory) if latest.directory else None
