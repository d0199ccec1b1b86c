"""A DAGMan job and the jobs of its nodes, as the queue shows them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from airflow_provider_batch._model.dag import dagman_of
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Hold, JobStatus, State
from airflow_provider_batch._schedulers.htcondor import ads, tags
from airflow_provider_batch._schedulers.htcondor.ads import Ad

# A removed job stays in the queue until its processes have ended. One that stays longer than this is stuck there.
_LONGEST_REMOVAL = 600
_COUNTS = {"DAG_NodesFailed": "failed", "DAG_NodesQueued": "submitted"}


def dagmen_of(ad: Ad) -> set[str]:
    """The clusters of a node's DAGMan and, through the batch id that sub-DAGs inherit, of the outermost one."""
    if "DAGManJobId" not in ad:
        return set()
    return {str(ad["DAGManJobId"]), str(ad.get("JobBatchId", ad["DAGManJobId"])).removesuffix(".0")}


def node_status(ad: Ad, now: float) -> JobStatus:
    status = ads.status_of(ad, now, None)
    # We submit no node, so one that was submitted held is held by its author's wish.
    return replace(
        status, dag_node=ad.get("DAGNodeName"), hold=Hold.PERSON if status.hold is Hold.SUBMITTED else status.hold
    )


class Dags:
    """The DAGs in one answer of the schedd."""

    def __init__(self, found: Iterable[Ad]) -> None:
        self._jobs = {ads.job_id(ad): ad for ad in found if not ads.is_factory(ad)}
        self._nodes: dict[str, dict[str, Ad]] = defaultdict(dict)
        for job, ad in self._jobs.items():
            for dagman in dagmen_of(ad):
                self._nodes[dagman][job] = ad

    def nodes(self, handle: JobHandle) -> dict[str, Ad]:
        dagman = self._jobs.get(dagman_of(handle))
        is_id_reused = dagman is not None and dagman.get(tags.KEY) != handle.key
        return {} if is_id_reused else self._nodes[handle.job_id]

    def in_queue(self, handle: JobHandle, now: float) -> dict[str, JobStatus]:
        """Asking about DAGMan is asking about all its nodes too."""
        job, nodes = dagman_of(handle), self.nodes(handle)
        if handle.members and job not in handle.members:
            return {member: node_status(nodes[member], now) for member in handle.members if member in nodes}
        own = [ad for ad in [self._jobs.get(job)] if ad and ad.get(tags.KEY) == handle.key]
        statuses = {job: _dagman_status(own[0], now, handle)} if own else {}
        # A DAG has ended only when nothing of it can act any more, and its rescue file is written.
        if all(map(ads.is_finished, own)) and any(_can_act(ad, now) for ad in (*own, *nodes.values())):
            reason = "DAGMan is ending, and we wait for it and its nodes to leave the queue"
            statuses[job] = JobStatus(job, State.RUNNING, reason=reason, directory=handle.directory)
        return statuses | {member: node_status(ad, now) for member, ad in nodes.items()}

    def in_history(self, handle: JobHandle) -> dict[str, JobStatus]:
        """A handle with no members gets every job that its nodes have had."""
        job, asked = dagman_of(handle), set(handle.members)
        known = {each: node_status(ad, 0) for each, ad in self.nodes(handle).items() if each in asked or not asked}
        ad = self._jobs.get(job)
        if ad and ad.get(tags.KEY) == handle.key and (job in asked or not asked):
            known[job] = _dagman_status(ad, 0, handle)
        return known


def _can_act(ad: Ad, now: float) -> bool:
    if ads.native_status(ad) == ads.REMOVED:
        return bool(now - ad.get("EnteredCurrentStatus", now) < _LONGEST_REMOVAL)
    return not ads.is_finished(ad)


def _dagman_status(ad: Ad, now: float, handle: JobHandle) -> JobStatus:
    status = replace(ads.status_of(ad, now, handle.directory), requested=Resources())  # DAGMan takes no slot
    if status.reason or not ad.get("DAG_NodesTotal"):
        return status
    counts = "".join(f", {ad[name]} {word}" for name, word in _COUNTS.items() if ad.get(name))
    return replace(status, reason=f"{ad.get('DAG_NodesDone', 0)} of {ad['DAG_NodesTotal']} nodes done{counts}")
