"""What still points into the directories that ``clean`` would remove."""

from __future__ import annotations

import contextlib
import json
import posixpath
from collections.abc import Collection, Iterator
from typing import Any

from airflow_provider_batch._admin import inventory
from airflow_provider_batch._admin.inventory import TaskRecords
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.references import MARKER
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.python import environments
from airflow_provider_batch._tree.journal import DEFINITION_FILE

_PLACES_PER_CALL = 100  # a journal may have megabytes
_DEPTHS = {
    pattern.partition("/")[0]: pattern.count("/") + 1
    for pattern in (inventory.JOBS, inventory.TREES, inventory.ENVIRONMENTS)
}
# What a job or a tree was given, if that has such a key. Each file is one line. No file costs a process.
_GIVEN = rf"""
visit() {{
    local LC_ALL=C file line
    for file in "$1"/{job_directory.DESCRIPTION} "$1"/{DEFINITION_FILE} "$1"/journal/*; do
        [ -f "$file" ] || continue
        line=; IFS= read -r line <"$file"
        case $line in *'{MARKER}":'* | *'{MARKER}\":'* | *'{environments.VARIABLE}":'*) printf '%s\n' "$line" ;; esac
    done
}}
"""


class Referrers:
    """``reasons`` has one for each of the ``directories`` that something has been seen to point into."""

    def __init__(self, work_dir: str, directories: Collection[str]) -> None:
        # Another connection may spell work_dir otherwise, as through a link. What follows it is unique in any case.
        self._by_ending = {each.removeprefix(f"{work_dir}/"): each for each in directories}
        self.reasons: dict[str, str] = {}

    def note(self, path: str, why: str) -> None:
        names = posixpath.normpath(path).split("/")
        for start, name in enumerate(names):
            if name in _DEPTHS and (found := self._by_ending.get("/".join(names[start : start + _DEPTHS[name]]))):
                self.reasons.setdefault(found, why)

    def look_in(self, value: object, why: str) -> None:
        for path in _paths_in(value):
            self.note(path, why)

    def look_in_airflow(self, records: TaskRecords) -> None:
        for holder, value in records.values_with_references():
            self.look_in(value, f"it is referred to by {holder}")

    async def look_in_jobs(self, site: Site, places: Collection[str]) -> None:
        """:param places: the directories of jobs and trees that stay"""
        async for place, lines in inventory.visits(site, _GIVEN, list(places), _PLACES_PER_CALL):
            for line in lines.split("\n"):
                self.look_in(line, f"it was given to {place}, which stays")


def _paths_in(value: object) -> Iterator[str]:
    """Of references and environments, also in texts that hold JSON, as a function's call and some XComs do."""
    waiting: list[Any] = [value]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict):
            paths = (part.get("path") if MARKER in part else None, part.get(environments.VARIABLE))
            yield from (path for path in paths if isinstance(path, str))
            waiting += part.values()
        elif isinstance(part, list | tuple):
            waiting += part
        elif isinstance(part, str) and (MARKER in part or environments.VARIABLE in part):
            with contextlib.suppress(ValueError, RecursionError):
                waiting.append(json.loads(part))
