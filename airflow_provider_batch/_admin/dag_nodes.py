"""How far each node of a DAG that the scheduler runs has come, by that run's own files."""

from __future__ import annotations

from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import user_file


async def dag_nodes(site: Site, handle: JobHandle, *, is_over: bool) -> dict[str, tuple[str, str]]:
    """By name, a state and why. The queue knows better of a node that has a job in it."""
    nodes = await site.scheduler.workflows.nodes(handle, lambda path: user_file.read_remote(site, path, "dag_file"))
    unfinished = ("stopped", "It has not finished.") if is_over else ("waiting", "")
    return {name: (str(end[0]), end[1]) if end else unfinished for name, end in nodes.items()}
