"""ClassAd expressions that select jobs. A schedd is slow on a long chain of ``||``, or answers it with no rows."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from airflow_provider_batch._model.dag import is_dag
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._schedulers.htcondor import quoting, tags

NO_JOB = "ClusterId == 0"  # condor_q would read ``false`` as every job

_MOST_ALTERNATIVES = 100
# HTCondor 25 takes at most 100,000 characters in a query of remote history, and ours can list the clusters twice.
_MOST_LISTED = 4000
_MOST_IN_ONE_LIST = 64


def cluster_of(job_id: str) -> int:
    return int(job_id.partition(".")[0])


def clusters_of(handles: Iterable[JobHandle]) -> set[int]:
    return {cluster_of(job_id) for handle in handles for job_id in handle.members or (handle.job_id,)}


def key_starts_with(prefix: str) -> str:
    return f"substr({tags.KEY}, 0, {len(prefix)}) =?= {quoting.literal(prefix)}"


def in_clusters(clusters: Collection[int]) -> str:
    """Beyond the limit, the clusters between them are selected too."""
    between = f"ClusterId >= {min(clusters)} && ClusterId <= {max(clusters)}"
    return f"({between} && {_search(sorted(clusters))})" if len(clusters) <= _MOST_LISTED else f"({between})"


def _search(clusters: Sequence[int]) -> str:
    """A binary search, since the schedd would read one long list from its start for each job in the queue."""
    if len(clusters) <= _MOST_IN_ONE_LIST:
        return f"member(ClusterId, {{{','.join(map(str, clusters))}}})"
    middle = len(clusters) // 2
    return f"(ClusterId < {clusters[middle]} ? {_search(clusters[:middle])} : {_search(clusters[middle:])})"


def for_handles(handles: Sequence[JobHandle]) -> str:
    """At least their jobs: ours by cluster and tag, and others' by cluster."""
    clauses = []
    if keys := [handle.key for handle in handles if handle.key]:
        # The keys of two DAG runs share only what those of the whole deployment do.
        prefix = os.path.commonprefix(keys)  # noqa: RUF071 (keys, not paths)
        ours = clusters_of(handle for handle in handles if handle.key)
        clauses.append(f"{in_clusters(ours)} && {key_starts_with(prefix)}")
    if others := clusters_of(handle for handle in handles if not handle.key):
        clauses.append(in_clusters(others))
    if dagmen := {int(handle.job_id) for handle in handles if is_dag(handle)}:
        clauses += [in_clusters(dagmen), _nodes_of(dagmen)]
    return f"({' || '.join(clauses)})" if clauses else ""


def _nodes_of(dagmen: Collection[int]) -> str:
    """The nodes of sub-DAGs have another DAGMan, but the same batch id."""
    clusters, batches = (",".join(form.format(each) for each in sorted(dagmen)) for form in ("{}", '"{}.0"'))
    among = f"member(DAGManJobId, {{{clusters}}}) || member(JobBatchId, {{{batches}}}) =?= true"
    return f"(DAGManJobId =!= undefined && ({among}))"


def exactly(job_ids: Iterable[str]) -> str | None:
    """These jobs and no others, or None if that would take too long an expression."""
    indexes = defaultdict(list)
    for job_id in job_ids:
        cluster, _, index = job_id.partition(".")
        indexes[int(cluster)].append(int(index))
    if len(indexes) > _MOST_ALTERNATIVES:
        return None
    clauses = [f"ClusterId == {cluster} && {_among(each)}" for cluster, each in indexes.items()]
    expression = " || ".join(clauses)
    return expression if len(expression) < _MOST_LISTED * 5 else None


def _among(indexes: Collection[int]) -> str:
    first, last = min(indexes), max(indexes)
    if last - first + 1 == len(indexes):
        return f"ProcId >= {first} && ProcId <= {last}"
    return f"member(ProcId, {{{','.join(map(str, indexes))}}})"
