"""Running part of a finished DAG again."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from airflow_provider_batch._model import dag
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources, check_names
from airflow_provider_batch._schedulers.htcondor import dag_file, dag_state
from airflow_provider_batch._supervision import control, inventory, successors, user_file
from airflow_provider_batch._supervision.log import Log
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._supervision.submit_anew import submit_anew


async def resubmit(
    site: Site, handle: JobHandle, dag_nodes: Sequence[str] | None, resources: Resources, log: Log
) -> JobHandle:
    """
    Start a new DAGMan job that reruns ``dag_nodes`` and their descendants with ``resources``, and return its handle.

    None stands for the nodes that failed. Any other node that is not done runs too, with the request that it had.
    """
    name = f"Job {control.name_of(handle)}"
    await site.check_reaches(handle)
    record = await dag_state.read_record(site.transport, handle.directory) if handle.directory else None
    spec = await inventory.stored_spec(site, handle)
    if not (record and spec and handle.directory):
        raise InvalidInput(f"{name} is not a DAG that Airflow submitted, or its directory is gone.")
    if successor := await successors.next_after(site, handle, log):
        raise InvalidInput(f"{name} has been resubmitted already, as job {control.name_of(successor)}. Name that one.")
    [statuses] = await control.statuses(site, [handle])
    if not all(status.state.is_final for status in statuses):
        raise InvalidInput(f"{name} is a DAG that still runs. Cancel it, or let it end, before resubmitting its nodes.")

    original, cwd = f"{handle.directory}/{dag_state.ORIGINAL}/{record.name}", posixpath.dirname(record.copy)
    outline = await dag_file.outline(site.transport, await user_file.read_remote(site, original, "dag_file"), cwd)
    progress = await dag_state.read_progress(site.transport, record.copy)
    if dag_nodes is None:
        if progress.has_succeeded:
            raise InvalidInput(f"{name} is a DAG that succeeded. Name the nodes to run again in dag_nodes.")
        again = outline.with_descendants(_outermost(node, outline) for node in progress.failed)
        done = progress.done
    else:
        if not dag_nodes:
            raise InvalidInput("dag_nodes must be a list of one or more node names.")
        check_names(dag_nodes, {*outline.nodes, *outline.nested}, "DAG node")
        again = outline.with_descendants(dag_nodes)
        done = frozenset(node for node in progress.done if _outermost(node, outline) not in again)
    changed = {node: resources.over(record.resources.get(node, Resources())) for node in again if resources.given()}
    resumption = dag.Resumption(handle.directory, tuple(sorted(done)), {**record.resources, **changed})

    spec = replace(spec, dag_file=original, local_dag_file=None, cwd=cwd)
    successor, _ = await submit_anew(site, handle, handle, spec, log, resumption)
    return successor


def _outermost(node: str, outline: dag_file.Outline) -> str:
    splice = node.partition("+")[0]
    return splice if splice in outline.nested else node
