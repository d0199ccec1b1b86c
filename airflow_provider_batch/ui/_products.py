"""The files that a job has made for later tasks, and the earlier run that reused work came from."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.products import patterns_in
from airflow_provider_batch._model.references import LONGEST_PATH, references_in
from airflow_provider_batch._model.staged_paths import has_wildcard
from airflow_provider_batch._model.stored import decode, reading
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.identity import identify
from airflow_provider_batch._staging.outputs import matches_of
from airflow_provider_batch._staging.reuse_entries import Entry
from airflow_provider_batch._transport.files import Slice
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch.links.batch import VIEW_ROUTE, task_instance_path
from airflow_provider_batch.ui._masking import Mask
from airflow_provider_batch.ui._texts import RESULT, as_content, start_of

_MOST_FILES, _MOST_PATTERNS = 50, 10


async def products_in(site: Site, directory: str, produces: object, mask: Mask) -> dict[str, Any] | None:
    if not (patterns := patterns_in(produces)):
        return None
    [ran_in] = await site.read([Slice(f"{directory}/{job_directory.RAN_IN}", 0, LONGEST_PATH)])
    place = to_text(ran_in.data) if ran_in and ran_in.data[:1] == b"/" else directory
    globs = list(filter(has_wildcard, patterns))[:_MOST_PATTERNS]
    matches = {each: (await matches_of(site, [place], each))[0] for each in globs}
    names = [
        name for each in patterns if each in globs or not has_wildcard(each) for name in matches.get(each) or [each]
    ]
    return await _listed(site, [posixpath.join(place, name) for name in names], mask)


async def reused_item(site: Site, node: Node, mask: Mask) -> dict[str, Any]:
    """What the run that did the work has left of it."""
    with reading("The journal's entry for a reused item"):
        entry = decode(Entry, node.work["reused"])
        [output] = entry.value
    paths = [reference["path"] for reference in references_in(output.products)]
    return {
        "source": source_of({**vars(entry.source.owner), "job_id": entry.source.job_id}, mask),
        "directory": mask(entry.directory),
        "products": await _listed(site, paths, mask) if paths else None,
        "texts": [] if output.result is None else [start_of(RESULT, as_content(output.result), mask)],
    }


def source_of(told: object, mask: Mask) -> dict[str, str] | None:
    """``told`` is as ``reused_from`` in the XCom ``job``."""
    if not (isinstance(told, Mapping) and told.get("dag_id")):
        return None
    dag_id, run_id, task_id, job_id = (str(told.get(name)) for name in ("dag_id", "run_id", "task_id", "job_id"))
    index = told.get("map_index")
    path = task_instance_path(dag_id, run_id, task_id, index if isinstance(index, int) else None)
    return {
        "words": mask(f"job {job_id} of task {task_id} in run {run_id} of {dag_id}"),
        "path": f"{path}/plugin/{VIEW_ROUTE}",
    }


async def _listed(site: Site, paths: Sequence[str], mask: Mask) -> dict[str, Any]:
    found = await identify(site, paths[:_MOST_FILES], deep=False)

    def described(path: str) -> dict[str, Any]:
        kind = "gone" if path not in found else "directory" if found[path].is_directory else "file"
        size = int(found[path].identity.partition(":")[0]) if kind == "file" else None
        return {"path": mask(path), "kind": kind, "size": size}

    return {"files": [described(path) for path in paths[:_MOST_FILES]], "count": len(paths)}
