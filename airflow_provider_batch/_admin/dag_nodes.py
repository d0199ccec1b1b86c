"""How far each node of a DAG that the scheduler runs has come, by that run's own files."""

from __future__ import annotations

import contextlib
import posixpath

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._schedulers.htcondor import dag_files
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import user_file


async def dag_nodes(site: Site, handle: JobHandle, *, is_over: bool) -> dict[str, tuple[str, str]]:
    """By name, a state and why. The queue knows better of a node that has a job in it."""
    if (record := await dag_files.read_record(site.transport, str(handle.directory))) is None:
        return {}
    names: list[str] = []
    with contextlib.suppress(InvalidInput):  # a file that it includes is gone
        source = await user_file.read_remote(site, f"{handle.directory}/{dag_files.ORIGINAL}/{record.name}", "dag_file")
        names = (await dag_files.outline(site.transport, source, posixpath.dirname(record.copy))).nodes
    progress = await dag_files.read_progress(site.transport, record.copy)
    return {
        **dict.fromkeys(names, ("stopped", "It has not finished.") if is_over else ("waiting", "")),
        **dict.fromkeys(sorted(progress.done), ("succeeded", "")),
        **{name: ("failed", why) for name, why in progress.failed.items()},
    }
