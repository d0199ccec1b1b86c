"""How a DAG ended: DAGMan's word decides, and its failed nodes say why."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from airflow_provider_batch._jobs import usage
from airflow_provider_batch._jobs.finish import explain
from airflow_provider_batch._model import dag
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.policy import PolicyState, verdict_of, with_our_reason
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._model.wording import describe, describe_failure
from airflow_provider_batch._schedulers.base import Statuses
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site

_MAX_NODES_TOLD = 10


async def finish_dag(
    site: Site, handle: JobHandle, seen: Statuses, policy_states: Mapping[str, PolicyState], rules: Rules, log: Log
) -> Outcome:
    """A node's job that failed decides nothing, since DAGMan may have retried it or a POST script forgiven it."""
    dagman = seen[dag.dagman_of(handle)]
    if not rules.watch_only:
        await usage.record_unwatched(site, [handle], [seen], log)
    verdict, message = verdict_of(dagman, rules), describe(site.scheduler.title, dagman)
    if verdict in (Verdict.SUCCESS, Verdict.SKIP):
        return Outcome(dagman, verdict, message)
    runner = site.scheduler.workflows
    failed = await site.retry_outages(lambda: runner.failed_nodes(handle), log)
    lines = [f"{message.rstrip('.')}. {runner.title}'s log is {runner.log_of(handle)}."]
    culprits = {}
    if failed:
        # A short job comes and goes between two queries.
        [past] = await site.retry_outages(lambda: site.together(usage.histories, [handle.only(())]), log)
        known = {**seen, **{job: with_our_reason(each, policy_states.get(job)) for job, each in past.items()}}
        culprits = _culprits(known.values(), failed)
        lines += await site.retry_outages(lambda: _describe_nodes(site, failed, culprits), log)
        if any(verdict_of(status, Rules()) is Verdict.FAIL for status in culprits.values()):
            verdict = Verdict.FAIL
    if dagman.state is State.FAILED and (not failed or len(culprits) < len(failed)):
        lines += await site.retry_outages(lambda: runner.own_errors(handle), log)
    return Outcome(dagman, verdict, "\n".join(lines))


def _culprits(statuses: Collection[JobStatus], failed: Collection[str]) -> dict[str, JobStatus]:
    """For each failed node, the job of its last cluster that brought it down."""

    def weight(status: JobStatus) -> tuple[int, bool, bool, int]:
        cluster = int(status.job_id.partition(".")[0])
        # When one job of a cluster fails, DAGMan removes the others.
        return cluster, status.state is not State.SUCCEEDED, status.cause is not Cause.REMOVED, -index_of(status.job_id)

    return {each.dag_node: each for each in sorted(statuses, key=weight) if each.dag_node and each.dag_node in failed}


async def _describe_nodes(site: Site, failed: Mapping[str, str], culprits: Mapping[str, JobStatus]) -> list[str]:
    told = list(failed)[:_MAX_NODES_TOLD]
    explained = await explain(site, [culprits[node] for node in told if node in culprits])
    jobs = {status.dag_node: describe_failure(site.scheduler.title, status, tail) for status, tail in explained}
    lines = [f"Node {node} failed: {failed[node].strip().rstrip('.')}. {jobs.get(node, '')}".strip() for node in told]
    return lines + ([f"{len(failed) - len(told)} more nodes failed."] if len(failed) > len(told) else [])
