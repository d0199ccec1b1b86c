"""
The files that hold a tree's truth. ``docs/trees.md`` describes the format.

Entries are numbered files, each one line of JSON with a list of events. An entry is written in full under another
name and then linked into place. ``ln`` fails if the number is taken, on NFS too, so all drivers agree on one history.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
import secrets
import weakref
from collections.abc import Mapping, Sequence

from airflow_provider_batch._model.errors import Outage, Unreadable
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.stored import check_version, decode, encode
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._site.batcher import Batcher, let_others_run
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files
from airflow_provider_batch._tree.definition import VERSION, Definition
from airflow_provider_batch._tree.state import Event, TreeState

DEFINITION_FILE = "tree.json"
MAX_FILE_BYTES = 128 * MIB
_ENTRIES_PER_READ = 250

# Arguments: directory, first unread number, entries to read at most, and for an append a token and the entry's size.
# Prints whether the append took that number, then the entries that we have not seen.
_SYNC = r"""
cd -- "$1" || exit; next=$2; outcome=read
if [ -n "$4" ]; then
    draft=.draft-$4; umask 077
    dd of="$draft" bs=65536 conv=fsync 2>/dev/null && [ $(wc -c <"$draft") = "$5" ] ||
        { rm -f "$draft"; echo "could not write an entry; is the disk full?" >&2; exit 1; }
    said=$(ln "$draft" "$next" 2>&1)
    if [ "$draft" -ef "$next" ]; then outcome=appended; next=$((next + 1)); fi
    rm -f "$draft"
    [ $outcome = appended ] || [ -e "$next" ] || { echo "$said" >&2; exit 1; }
fi
echo $outcome; entries=()
while [ ${#entries[@]} -lt "$3" ] && [ -e "$next" ]; do
    [ -s "$next" ] || { echo "entry $next is empty" >&2; exit 1; }
    entries+=("$next"); next=$((next + 1))
done
[ ${#entries[@]} = 0 ] || cat "${entries[@]}"
"""

_open: weakref.WeakValueDictionary[tuple[Site, str], Journal] = weakref.WeakValueDictionary()


class Journal:
    """``state`` is as of our last read or write."""

    def __init__(self, site: Site, directory: str, definition: Definition, owner: Owner) -> None:
        self.site, self.directory, self.owner = site, directory, owner
        self.state = TreeState(definition)
        self._requests: Batcher[Sequence[Event], None] = Batcher(self._serve)
        self._damage: Unreadable | None = None

    @classmethod
    async def create(cls, site: Site, owner: Owner, definition: Definition, first: Sequence[Event]) -> Journal:
        directory = f"{(await site.paths()).work_dir}/trees/{secrets.token_hex(8)}"
        stored = {"version": VERSION, "owner": encode(owner), "definition": definition.to_json()}
        contents = {DEFINITION_FILE: json.dumps(stored).encode(), "journal": None, "tmp": None}
        await files.write(site.transport, directory, contents)
        journal = cls(site, directory, definition, owner)
        await journal.append(*first)
        return journal

    @classmethod
    async def open(cls, site: Site, directory: str) -> Journal:
        """Up to date, and shared by all who use this tree on this event loop."""
        if (journal := _open.get((site, directory))) is None:
            [content] = await site.read([files.Slice(f"{directory}/{DEFINITION_FILE}", 0, MAX_FILE_BYTES)])
            if content is None:
                raise Unreadable(
                    f"There is no journal in {directory} on {site.transport.host}. Workers, triggerer and submit host "
                    "must share one work_dir. If it was deleted, clear the task that began it."
                )
            stored = json.loads(content.data)
            check_version(stored, VERSION, "a tree's journal")
            journal = cls(site, directory, decode(Definition, stored["definition"]), decode(Owner, stored["owner"]))
            journal = _open.setdefault((site, directory), journal)
        await journal.append()
        return journal

    async def append(self, *events: Event) -> None:
        """Write the events together or not at all, and catch up. After an ``Outage`` they are safe to write again."""
        await self._requests([events])

    async def _serve(self, requests: list[Sequence[Event]]) -> list[None]:
        events = [event for request in requests for event in request]
        entry = await asyncio.to_thread(_encode, events) if events else b""
        has_more = True
        while entry or has_more:
            if self._damage:
                raise self._damage
            append = [secrets.token_hex(8), str(len(entry))] if entry else []
            arguments = [f"{self.directory}/journal", str(self.state.position), str(_ENTRIES_PER_READ), *append]
            answer = await files.shell(self.site.transport, _SYNC, *arguments, stdin=entry)
            if answer.returncode:
                raise Outage(f"Could not use the journal in {self.directory}: {answer.err}")
            outcome, *unseen = answer.stdout.splitlines()
            has_more = len(unseen) == _ENTRIES_PER_READ
            if outcome == b"appended":
                unseen, entry = [entry, *unseen], b""
            for number, line in enumerate(unseen, 1):
                self._apply(line)
                await let_others_run(number, every=1 if len(line) > 10_000 else 10)
        return [None] * len(requests)

    def _apply(self, line: bytes) -> None:
        try:
            self.state.apply(json.loads(line))
        except (ValueError, LookupError, TypeError) as error:
            where = f"{self.directory}/journal/{self.state.position}"
            self._damage = Unreadable(f"The journal entry {where} cannot be used: {error}")
            raise self._damage from error


def _encode(events: Sequence[Mapping[str, object]]) -> bytes:
    return json.dumps(events, separators=(",", ":")).encode() + b"\n"


async def ship_code(journal: Journal, modules: Mapping[str, str]) -> None:
    """Jobs submitted from now on get this code."""
    data = json.dumps(modules, sort_keys=True).encode()
    digest = hashlib.sha256(data).hexdigest()[:16]
    if modules and digest not in (journal.state.code or ""):
        name = f"code-{digest}-{journal.state.position}-{os.getpid()}.json"  # never rewritten under a reader
        await files.write(journal.site.transport, journal.directory, {name: data})
        await journal.append({"event": "code", "file": name})


async def shipped_code(journal: Journal) -> dict[str, str]:
    if journal.state.code is None:
        return {}
    [content] = await journal.site.read(
        [files.Slice(path := f"{journal.directory}/{journal.state.code}", 0, MAX_FILE_BYTES)]
    )
    if content is None:
        raise Unreadable(f"The tree's code is gone from {path}. Clear its start task to begin afresh.")
    modules: dict[str, str] = json.loads(content.data)
    return modules
