"""The jobs, trees and environments under ``work_dir``, whose they are, and what Airflow knows of those tasks."""

from __future__ import annotations

import json
import posixpath
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Protocol

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, token_of
from airflow_provider_batch._model.stored import decode
from airflow_provider_batch._model.text import to_bytes, to_text
from airflow_provider_batch._runtime.environment_builder import READY, SERIES
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.python import environments
from airflow_provider_batch._transport import files

JOBS = "jobs/*/*/*/*"
TREES = "trees/*"
TREE_JOBS = "trees/*/jobs/*"
ENVIRONMENTS = f"{environments.DIRECTORY}/{SERIES}*/*"
WALK_SECONDS = 600
_PER_CALL = 500

# Arguments: work_dir, then patterns. No symbolic link is followed.
_LIST = r"""
cd -- "$1" || exit; shift
walk() {
    local head=${2%%/*} each
    for each in "$1"$head; do
        [ -d "$each" ] && [ ! -L "$each" ] || continue
        if [ "$head" = "$2" ]; then printf '%s\0' "$each"; else walk "$each/" "${2#*/}"; fi
    done
}
for pattern; do walk "" "$pattern"; done
"""
_EACH = r"""
cd -P -- "$1" || exit; root=${PWD%/}; now=$(date +%s)
while IFS= read -r -d '' place; do visit "$place" 2>&1 </dev/null; printf '\0'; done
"""
_AGE = r"""
visit() {
    local newest=$1 each changed
    for each in "$1"/* "$1"/.batch/*; do [ "$each" -nt "$newest" ] && newest=$each; done
    changed=$(date -r "$newest" +%s) && echo $((now > changed ? now - changed : 0))
}
"""
# What marks a directory as ours goes last, so that a removal that fails can be tried again. What marks an
# environment as whole goes first, and a task that has taken it up since it was listed has touched that.
_REMOVE = r"""
visit() (
    cd -P -- "$1" || exit
    [ "$PWD" = "$root/$1" ] || { echo "it lies behind a symbolic link"; exit; }
    if [[ $1 == environments/* && -e $ready ]]; then
        mv -- "$ready" going && used=$(date -r going +%s) || exit
        if ((limit && now - used < limit)); then mv going "$ready"; echo "it was used meanwhile"; exit; fi
    fi
    rm -rf -- "$PWD.carried" || exit
    shopt -s dotglob nullglob; contents=()
    for each in ./*; do case $each in ./.batch | ./tree.json) ;; *) contents+=("$each") ;; esac; done
    for ((i = 0; i < ${#contents[@]}; i += 1000)); do rm -rf -- "${contents[@]:i:1000}" || exit; done
    cd -- "$root/" && rm -rf -- "$1" || exit
    case $1 in jobs/*) rmdir -- "${1%/*}" "${1%/*/*}" 2>/dev/null ;; esac
    case $1 in environments/*) rmdir -- "${1%/*}" 2>/dev/null ;; esac
)
"""


async def directories(site: Site, *patterns: str) -> list[str]:
    work_dir = (await site.paths()).work_dir
    answer = await files.shell(site.transport, _LIST, work_dir, *patterns, timeout=WALK_SECONDS)
    if answer.returncode:
        raise Outage(f"Could not list {work_dir} on {site.transport.host}: {answer.err}")
    return [f"{work_dir}/{path}" for path in to_text(answer.stdout).split("\0") if path]


async def read_records(site: Site, places: Sequence[str], name: str, *fields: str) -> dict[str, dict[str, Any]]:
    """Some fields of a JSON file in each directory. A file that is missing, damaged or too new is left out."""
    records = {}
    for start in range(0, len(places), _PER_CALL):
        part = places[start : start + _PER_CALL]
        contents = await site.read([files.Slice(f"{place}/{name}", 0, job_directory.MAX_BYTES) for place in part])
        for place, content in zip(part, contents, strict=True):
            try:
                record = json.loads(content.data) if content else None
            except ValueError:
                continue
            if isinstance(record, dict) and record.get("version") in range(1, job_directory.VERSION + 1):
                records[place] = {field: record[field] for field in fields if field in record}
    return records


async def handles_in(site: Site, places: Sequence[str]) -> list[JobHandle]:
    """Of the jobs whose watchers have left notes in these directories."""
    records = await read_records(site, places, job_directory.WATCH, "handle")
    return [JobHandle.from_json(record["handle"]) for record in records.values() if "handle" in record]


def owner_in(record: dict[str, Any]) -> Owner:
    return decode(Owner, record.get("owner", {}))


def token_in(place: str) -> str:
    """A job directory's name ends in its key's token."""
    return posixpath.basename(place).rpartition("-")[2]


async def places_of(site: Site, handles: Sequence[JobHandle]) -> list[str]:
    """Not every queue tells a job's directory, so some are looked for."""
    places = [handle.directory for handle in handles if handle.directory]
    if tokens := {token_of(handle.key) for handle in handles if handle.key and not handle.directory}:
        places += [each for each in await directories(site, JOBS, TREE_JOBS) if token_in(each) in tokens]
    return places


async def owners_of(site: Site, handles: Sequence[JobHandle]) -> dict[str, Owner]:
    """By key."""
    places = await places_of(site, handles)
    records = await read_records(site, places, job_directory.DESCRIPTION, "key", "owner")
    return {str(record.get("key")): owner_in(record) for record in records.values()}


async def ages(site: Site, places: Sequence[str]) -> dict[str, timedelta]:
    """For each directory, the time since it or anything at its top or in its ``.batch`` changed."""
    return {place: timedelta(seconds=int(said)) async for place, said in visits(site, _AGE, places) if said.isdigit()}


async def remove(site: Site, places: Sequence[str], older_than: timedelta) -> dict[str, str]:
    """Remove directories that ``directories`` has listed. Returns why, for each that is still there."""
    script = f"ready={READY} limit={older_than.total_seconds():.0f}{_REMOVE}"
    return {place: said async for place, said in visits(site, script, places) if said}


async def visits(
    site: Site, script: str, places: Sequence[str], per_call: int = _PER_CALL
) -> AsyncIterator[tuple[str, str]]:
    """Each place, and what the script's function ``visit`` printed for it. Its ``$1`` is relative to ``work_dir``."""
    work_dir = (await site.paths()).work_dir
    for start in range(0, len(places), per_call):
        part = places[start : start + per_call]
        names = to_bytes("".join(place.removeprefix(f"{work_dir}/") + "\0" for place in part))
        answer = await files.shell(site.transport, script + _EACH, work_dir, stdin=names, timeout=WALK_SECONDS)
        if answer.returncode:
            raise Outage(f"Could not work in {work_dir} on {site.transport.host}: {answer.err}")
        for place, said in zip(part, to_text(answer.stdout).split("\0"), strict=False):
            yield place, said.strip()


@dataclass(frozen=True)
class TaskRecord:
    """A task instance. ``job`` and ``tree`` are its state-store entries as stored, read after its state."""

    state: str | None
    is_finished: bool
    max_tries: int = 0
    job: Mapping[str, Any] | None = None
    tree: Mapping[str, Any] | None = None
    try_number: int = 0
    clear_number: int | None = None

    def coming_try(self, owner: Owner) -> Try:
        """The database does not have ``retries``. But only a clear leaves no state, and ``max_tries`` then tells."""
        retries = self.max_tries - self.try_number if self.state is None else None
        is_counted = self.state in ("scheduled", "queued")
        return Try(owner, self.try_number + (not is_counted), self.max_tries, retries, self.clear_number)

    @property
    def waits_to_run(self) -> bool:
        return self.state in (None, "scheduled", "queued", "up_for_retry")


class TaskRecords(Protocol):
    def is_empty(self) -> bool:
        """No DAG is known, as in a database that was made by mistake."""

    def owners(self, deployment: str | None, keys: Collection[str]) -> dict[str, Owner]:
        """By key, for those whose run and task are known."""

    def task(self, owner: Owner) -> TaskRecord | None: ...

    def is_run_unfinished(self, owner: Owner) -> bool: ...

    def values_with_references(self) -> Iterator[tuple[str, Any]]:
        """Those that an unfinished DAG run has, or a coming one will get, each after words for where it is."""
