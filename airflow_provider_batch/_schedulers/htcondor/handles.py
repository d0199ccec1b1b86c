"""Handles made from ads, and ads sorted by handle. A DAGMan job's handle takes in the jobs of its nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from airflow_provider_batch._model import dag
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Hold, JobStatus, State
from airflow_provider_batch._schedulers.htcondor import ads, events, tags
from airflow_provider_batch._schedulers.htcondor.ads import Ad
from airflow_provider_batch._schedulers.htcondor.constraints import cluster_of

SCHEDULER = "htcondor"
# In ``JobHandle.native``:
HISTORY_BOUND = "history_since"  # the newest job in history when ours were queued; scans end there
FACTORY = "factory"  # present when the schedd makes the jobs a few at a time
COUNTS_HOLDS = "counts_holds"  # present when an expression of the user's reads how often the job was held
EVENTS = "events"  # present when the jobs have our event log: the exit code that is a success

ATTRIBUTES = (
    *ads.IDENTITY,
    *ads.FACTORY,
    *("GlobalJobId", "QDate", tags.DIRECTORY, tags.WRAPPED, tags.ARRAY, tags.USER_HOLD, tags.DAG),
    *(tags.COUNTS_HOLDS, events.ATTRIBUTE, ads.SUCCESS_CODE),
)

# A removed job stays in the queue until its processes have ended. One that stays longer than this is stuck there.
_LONGEST_REMOVAL = 600
_COUNTS = {"DAG_NodesFailed": "failed", "DAG_NodesQueued": "submitted"}


def from_ads(found: Iterable[Ad]) -> list[JobHandle]:
    """One for each submission that has unfinished jobs, oldest first."""
    submissions = defaultdict(list)
    for ad in found:
        submissions[ad.get(tags.KEY)].append(ad)
    # A lost reply and a second try leave copies with one key. Only a user's file can make several clusters at once.
    handles = [handle for each in submissions.values() for part in _split(each) if (handle := _from_ads(part)).members]
    return sorted(handles, key=lambda handle: (handle.submitted_at or 0, int(handle.job_id)))


def _split(submission: list[Ad]) -> Iterable[list[Ad]]:
    parts = defaultdict(list)
    for ad in submission:
        parts[ad["ClusterId"] if ad.get(tags.WRAPPED) else None].append(ad)
    return parts.values()


def _from_ads(found: Sequence[Ad]) -> JobHandle:
    members = set()
    for ad in found:
        members.update(ads.unmade(ad) if ads.is_factory(ad) else [ads.job_id(ad)])
    members -= {ads.job_id(ad) for ad in found if not ads.is_factory(ad) and ads.is_finished(ad)}
    return replace(describe(found), members=tuple(sorted(members, key=lambda each: (cluster_of(each), index_of(each)))))


def describe(found: Sequence[Ad]) -> JobHandle:
    """All that the ads of one submission say about it, but its members."""
    first = min(found, key=lambda ad: ad["ClusterId"])
    success_codes = {ad.get(ads.SUCCESS_CODE, 0) for ad in found}
    has_events = len(success_codes) == 1 and events.ATTRIBUTE in first
    native = {
        FACTORY: any("JobMaterializeNextProcId" in ad for ad in found) and "true",
        COUNTS_HOLDS: any(ad.get(tags.COUNTS_HOLDS) for ad in found) and "true",
        EVENTS: has_events and str(*success_codes),
        dag.COPY: first.get(tags.DAG),
    }
    return JobHandle(
        SCHEDULER,
        str(first["ClusterId"]),
        cluster=next((ad["GlobalJobId"].rsplit("#", 2)[0] for ad in found if "GlobalJobId" in ad), None),
        key=first.get(tags.KEY),
        submitted_at=first.get("QDate"),
        directory=first.get(tags.DIRECTORY),
        wrapped=first.get(tags.WRAPPED, False),
        array=first.get(tags.ARRAY, False),
        user_hold=any(ad.get(tags.USER_HOLD) for ad in found),
        native={name: value for name, value in native.items() if value},
    )


def may_be_factory(handle: JobHandle) -> bool:
    return FACTORY in handle.native or handle.key is None


def statuses(
    found: Sequence[Ad], asked: Sequence[JobHandle], now: float | None, overruled: Mapping[str, JobStatus]
) -> list[dict[str, JobStatus]]:
    """For each handle, its jobs by id. ``now`` is None for ads from history."""
    index, dags = AdIndex(found), Dags(found if any(map(dag.is_dag, asked)) else ())

    def jobs_of(handle: JobHandle) -> dict[str, JobStatus]:
        if dag.is_dag(handle):
            return dags.in_history(handle) if now is None else dags.in_queue(handle, now)
        known = {}
        for member in index.members(handle):
            if ad := index.job(handle, member):
                known[member] = overruled.get(member) or ads.status_of(ad, now or 0, handle.directory_of(member))
            elif now is not None and (factory := index.factory(handle, member)):
                known[member] = JobStatus(
                    member,
                    State.QUEUED,
                    reason="waiting for its turn in the cluster",
                    native_state="Unmaterialized",
                    submitted_at=factory.get("QDate"),
                    directory=handle.directory_of(member),
                )
        return known

    return [*map(jobs_of, asked)]


class AdIndex:
    """Finds each handle's jobs in one answer, in time linear in both. Of two ads with one id, the first counts."""

    def __init__(self, found: Iterable[Ad]) -> None:
        self._jobs: dict[int, dict[str, list[Ad]]] = defaultdict(lambda: defaultdict(list))
        self._factories: dict[int, Ad] = {}
        for ad in found:
            if ads.is_factory(ad):
                self._factories[ad["ClusterId"]] = ad
            else:
                self._jobs[ad["ClusterId"]][ads.job_id(ad)].append(ad)

    def job(self, handle: JobHandle, job_id: str) -> Ad | None:
        candidates = self._jobs[cluster_of(job_id)].get(job_id, ())
        return next((ad for ad in candidates if _belongs(ad, handle)), None)

    def factory(self, handle: JobHandle, job_id: str) -> Ad | None:
        """The factory that has yet to make this job."""
        factory = self._factories.get(cluster_of(job_id))
        if factory is None or not _belongs(factory, handle):
            return None
        is_unmade = factory.get("JobMaterializeNextProcId", 0) <= index_of(job_id) < factory.get("TotalSubmitProcs", 0)
        return factory if is_unmade else None

    def members(self, handle: JobHandle) -> Iterator[str]:
        """The handle's own, or else all that this answer shows under its id."""
        if handle.members or "." in handle.job_id:
            yield from handle.members or (handle.job_id,)
            return
        cluster = int(handle.job_id)
        unmade = ads.unmade(self._factories[cluster]) if cluster in self._factories else []
        yield from sorted({*self._jobs[cluster], *unmade}, key=index_of)


def _belongs(ad: Ad, handle: JobHandle) -> bool:
    is_its_node = dag.is_dag(handle) and handle.job_id in dagmen_of(ad)
    return handle.key is None or ad.get(tags.KEY) == handle.key or is_its_node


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
        dagman = self._jobs.get(dag.dagman_of(handle))
        is_id_reused = dagman is not None and dagman.get(tags.KEY) != handle.key
        return {} if is_id_reused else self._nodes[handle.job_id]

    def in_queue(self, handle: JobHandle, now: float) -> dict[str, JobStatus]:
        """Asking about DAGMan is asking about all its nodes too."""
        job, nodes = dag.dagman_of(handle), self.nodes(handle)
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
        job, asked = dag.dagman_of(handle), set(handle.members)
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
