"""
The files under ``WORK_DIR/reuse``: an entry for all work that has succeeded, and notes on each task's last run.

Each is one line of JSON with a check on its own text. Whatever is wrong with one, it counts as absent.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from airflow_provider_batch._model.errors import Outage, Unreadable
from airflow_provider_batch._model.key import NO_DEPLOYMENT, Owner
from airflow_provider_batch._model.products import Output
from airflow_provider_batch._model.stored import check_version, decode, encode, reading
from airflow_provider_batch._model.work import Parts, digest
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files

VERSION = 1

# Arguments: the directory, and a command for the files that are there. stdin has their names. No file costs a process.
_READ = r"""
export LC_ALL=C; cd -- "$1" 2>/dev/null || exit 0
names=()
for name in $(cat); do
    [ -f $name ] && names+=($name) && IFS= read -r line <$name && printf '%s\n' "$line"
done 2>/dev/null
for ((first = 0; first < ${#names[@]}; first += 2000)); do $2 "${names[@]:first:2000}" || exit; done
"""
TOUCH, REMOVE, LEAVE = "touch -c", "rm -f", ":"


@dataclass(frozen=True)
class Source:
    """The job that did the work."""

    owner: Owner
    job_id: str


@dataclass(frozen=True)
class Entry:
    """``value`` has one output, or one for each job of a script's own array. ``clean`` reads it, and ``directory``."""

    key: str
    directory: str
    value: tuple[Output, ...]
    source: Source


@dataclass(frozen=True)
class LastRun:
    """Only for telling why work is not reused. ``items`` has the start of each item's key, by the item's own digest."""

    key: str
    parts: Parts
    items: Mapping[str, str]


def notes_key(owner: Owner) -> str:
    return digest([owner.dag_id, owner.task_id, owner.map_index])


async def read_entries(site: Site, keys: Collection[str], then: str) -> dict[str, Entry]:
    """:param then: ``TOUCH`` records a use of those that are there, and ``REMOVE`` forgets them"""
    lines = await _read(site, map(_entry_name, keys), then)
    return await asyncio.to_thread(lambda: {entry.key: entry for line in lines if (entry := _parse(Entry, line))})


async def read_last_run(site: Site, owner: Owner) -> LastRun | None:
    lines = await _read(site, [f"tasks/{notes_key(owner)}"], TOUCH)
    notes: LastRun | None = _parse(LastRun, lines[0]) if lines else None
    return notes


async def write(site: Site, records: Iterable[Entry | LastRun]) -> None:
    def lines() -> dict[str, bytes]:
        return {
            _entry_name(each.key) if isinstance(each, Entry) else f"tasks/{each.key}": _line(each) for each in records
        }

    await files.write(site.transport, await _directory(site), await asyncio.to_thread(lines))


async def _directory(site: Site) -> str:
    return f"{(await site.paths()).work_dir}/reuse/{site.settings.deployment or NO_DEPLOYMENT}"


def _entry_name(key: str) -> str:
    return f"entries/{key[:2]}/{key}"


async def _read(site: Site, names: Iterable[str], then: str) -> list[bytes]:
    directory, listing = await _directory(site), "\n".join(names).encode()
    answer = await files.shell(site.transport, _READ, directory, then, stdin=listing, timeout=60 + len(listing) / 5000)
    if answer.returncode and then == REMOVE:
        raise Outage(f"Could not remove entries in {directory} on {site.transport.host}: {answer.err}")
    return answer.stdout.split(b"\n")[:-1]


def _line(record: Entry | LastRun) -> bytes:
    stored = {"version": VERSION, **encode(record)}
    return json.dumps(stored | {"check": digest(stored)}, separators=(",", ":")).encode() + b"\n"


def _parse(kind: type[Entry | LastRun], line: bytes) -> Any:
    with contextlib.suppress(Unreadable), reading("An entry"):
        check_version(stored := json.loads(line), VERSION, "an entry")
        if stored.pop("check") == digest(stored):
            return decode(kind, stored)
    return None
