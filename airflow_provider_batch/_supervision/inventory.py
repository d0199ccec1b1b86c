"""The job directories and trees under ``work_dir``, and whose they are."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Sequence
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.codec import decode
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.key import Owner, token_of
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._supervision.watch_notes import MAX_BYTES
from airflow_provider_batch._transport import files

JOBS = "jobs/*/*/*/*"
TREES = "trees/*"
TREE_JOBS = "trees/*/jobs/*"
WALK_SECONDS = 600
_FILES_PER_READ = 500

# Arguments: work_dir, then patterns. No symbolic link is followed.
_LIST = r"""
cd -- "$1" || exit; shift; set -f
walk() {
    local head=${2%%/*} each
    set +f
    for each in "$1"$head; do
        [ -d "$each" ] && [ ! -L "$each" ] || continue
        if [ "$head" = "$2" ]; then printf '%s\0' "$each"; else walk "$each/" "${2#*/}"; fi
    done
}
for pattern; do walk "" "$pattern"; done
"""


async def directories(site: Site, *patterns: str) -> list[str]:
    work_dir = (await site.paths()).work_dir
    answer = await files.shell(site.transport, _LIST, work_dir, *patterns, timeout=WALK_SECONDS)
    if answer.returncode:
        raise Outage(f"Could not list {work_dir} on {site.transport.host}: {answer.err}")
    return [f"{work_dir}/{path}" for path in os.fsdecode(answer.stdout).split("\0") if path]


async def read_records(site: Site, places: Sequence[str], name: str) -> dict[str, dict[str, Any]]:
    """The JSON file of this name in each directory. One that is missing, damaged or of a newer format is left out."""
    records = {}
    for start in range(0, len(places), _FILES_PER_READ):
        part = places[start : start + _FILES_PER_READ]
        contents = await site.read([files.Slice(f"{place}/{name}", 0, MAX_BYTES) for place in part])
        for place, content in zip(part, contents, strict=True):
            try:
                record = json.loads(content.data) if content else None
            except ValueError:
                continue
            if isinstance(record, dict) and record.get("version") in range(1, job_directory.VERSION + 1):
                records[place] = record
    return records


def owner_in(record: dict[str, Any]) -> Owner:
    return decode(Owner, record.get("owner", {}))


async def locate(site: Site, keys: Collection[str]) -> dict[str, tuple[str, Owner]]:
    """Directory and owner by key. A directory's name ends in its key's token."""
    if not keys:
        return {}
    endings = {token_of(key) for key in keys}
    places = [each for each in await directories(site, JOBS, TREE_JOBS) if _token_in(each) in endings]
    records = await read_records(site, places, job_directory.DESCRIPTION)
    return {each["key"]: (place, owner_in(each)) for place, each in records.items() if each.get("key") in keys}


def _token_in(directory: str) -> str:
    return os.path.basename(directory).rpartition("-")[2]
