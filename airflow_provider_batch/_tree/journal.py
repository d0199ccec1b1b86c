"""
The files that hold a tree's truth. ``docs/journal.md`` describes the format.

Entries are numbered files, each one line of JSON with a list of events. An entry is written in full under another
name and then linked into place. ``ln`` fails if the number is taken, on NFS too, so all drivers agree on one history.
"""

from __future__ import annotations

import asyncio
import hashlib
import io
import json
import os
import secrets
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_provider_batch._model.errors import Unreadable
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.stored import check_version, decode, encode, reading
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._site.batcher import Batcher, let_others_run
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files
from airflow_provider_batch._tree.definition import VERSION, Definition
from airflow_provider_batch._tree.nodes import InJournal
from airflow_provider_batch._tree.state import Event, TreeState

DEFINITION_FILE = "tree.json"
MAX_FILE_BYTES = 128 * MIB
_ENTRIES_PER_READ = 250
_ENTRIES_AT_ONCE = 8  # of those with large results
_BYTES_PER_READ = 4 * MIB
_WAY_OUT = "Clear the task to begin afresh: an array's own, or a tree's `finish` or `start`."

# Arguments: directory, first unread number, and for an append a token and the entry's size.
# Prints whether the append took that number, how many entries there must be, and the sizes of the unseen ones that
# follow. `.length` may lag, but shows when the last entries have gone. Listing a directory refreshes NFS's view of it.
_SYNC = (
    files.CLAIM
    + f"most={_ENTRIES_PER_READ} budget={_BYTES_PER_READ}"
    + r"""
export LC_ALL=C; next=$2 outcome=read length=0 entries=() sizes=()
[ -d "$1" ] || { echo gone 0; exit; }
cd -- "$1" || exit
{ read -r length <.length; } 2>/dev/null; [[ $length =~ ^[1-9][0-9]{0,9}$ ]] || length=0
if [ $next = 0 ]; then
    for name in [1-9]*; do [[ $name == *[!0-9]* ]] || ((name < length)) || length=$((name + 1)); done
elif [ ! -e $((next - 1)) ]; then ls >/dev/null; [ -e $((next - 1)) ] || { echo behind 0; exit; }
fi
if [ -n "$3" ] && ((next >= length)) && claim $next "$3" "$4"; then
    outcome=appended next=$((next + 1)); { echo $next >.length; } 2>/dev/null
fi
[ -e $next ] || ((next >= length)) || ls >/dev/null
while ((${#entries[@]} < most)) && [ -f $next ] && [ -r $next ]; do entries+=($next); next=$((next + 1)); done
[ ! -e $next ] || ((next < length)) || length=$((next + 1))
((length >= next)) || length=$next
((${#entries[@]})) && listed=$(wc -c "${entries[@]}") && while read -r size name && [ $name != total ]; do
    sizes+=($size); (((budget -= size) > 0)) || break
done < <(echo "$listed")
echo $outcome $length "${sizes[@]}"
((${#entries[@]} == 0)) || { ((${#sizes[@]})) && cat "${entries[@]:0:${#sizes[@]}}"; }
"""
)

_open: weakref.WeakValueDictionary[tuple[Site, str], Journal] = weakref.WeakValueDictionary()


class Journal:
    """``state`` is as of our last read or write."""

    def __init__(
        self, site: Site, directory: str, definition: Definition, owner: Owner, kind: type[TreeState] = TreeState
    ) -> None:
        self.site, self.directory, self.owner = site, directory, owner
        self.state = kind(definition)
        self._requests: Batcher[Sequence[Event], None] = Batcher(self._serve)
        self._length = 0
        self._damage: Unreadable | None = None

    @classmethod
    async def create(cls, site: Site, directory: str, owner: Owner, definition: Definition, first: Event) -> Journal:
        stored = {"version": VERSION, "owner": encode(owner), "definition": encode(definition)}
        contents = {DEFINITION_FILE: json.dumps(stored).encode(), "journal": None, "tmp": None}
        await files.write(site.transport, directory, contents)
        journal = cls(site, directory, definition, owner)
        await journal.append(first)
        return journal

    @classmethod
    async def open(cls, site: Site, directory: str, kind: type[TreeState] = TreeState) -> Journal:
        """Up to date, and shared by all who use this tree through this site. The first chooses the ``kind``."""
        if (journal := _open.get((site, directory))) is None:
            [content] = await site.read([files.Slice(path := f"{directory}/{DEFINITION_FILE}", 0, MAX_FILE_BYTES)])
            if content is None:
                raise Unreadable(
                    f"There is no journal in {directory} on {site.transport.host}: {DEFINITION_FILE} is gone, or this "
                    f"machine does not share the work_dir. {_WAY_OUT}"
                )
            with reading(path, _WAY_OUT):
                check_version(stored := json.loads(content.data), VERSION, "a tree's journal")
                definition, owner = decode(Definition, stored["definition"]), decode(Owner, stored["owner"])
                journal = cls(site, directory, definition, owner, kind)
            journal = _open.setdefault((site, directory), journal)
        await journal.append()
        return journal

    async def append(self, *events: Event) -> None:
        """Write the events together or not at all, and catch up. After an ``Outage`` they are safe to write again."""
        await self._requests([events])

    async def result(self) -> Any:
        """Of a tree that is done; for an array, a list."""
        if self.state.definition.is_array:
            return await self.results(self.state.result)
        return (await self.results([self.state.result]))[0]

    async def results(self, kept: Sequence[Any]) -> list[Any]:
        """Nodes' results, each as the job wrote it."""
        results = list(kept)
        wanted: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for place, each in enumerate(kept):
            if isinstance(each, InJournal):
                wanted[each.position].append((place, each.event))
        positions = list(wanted)
        for start in range(0, len(positions), _ENTRIES_AT_ONCE):
            paths = {each: f"{self.directory}/journal/{each}" for each in positions[start : start + _ENTRIES_AT_ONCE]}
            contents = await self.site.read([files.Slice(path, 0, MAX_FILE_BYTES) for path in paths.values()])
            for (position, path), content in zip(paths.items(), contents, strict=True):
                with reading(path, _WAY_OUT):
                    events = await asyncio.to_thread(json.loads, content.data if content else b"")
                    for place, number in wanted[position]:
                        results[place] = events[number].get("result")
        return results

    async def _serve(self, requests: list[Sequence[Event]]) -> list[None]:
        if self._damage:
            raise self._damage
        events = [event for request in requests for event in request]
        entry = await asyncio.to_thread(_encode, events) if events else b""
        try:
            while (entry := await self._sync(entry)) or self.state.position < self._length:
                pass
        except Unreadable as damage:
            self._damage = damage
            _open.pop((self.site, self.directory), None)  # a file system that was away may come back
            raise
        return [None] * len(requests)

    async def _sync(self, entry: bytes) -> bytes:
        """One round trip. Return the entry if it is still to be written."""
        state, place = self.state, f"{self.directory}/journal"
        append = [secrets.token_hex(8), str(len(entry))] if entry else []
        argv = files.script_argv(_SYNC, place, str(state.position), *append)
        answer = await self.site.transport.run(argv, stdin=entry, setup=False, umask=False)  # entries set their own
        if answer.returncode:
            raise files.failure(f"Could not use the journal in {self.directory}", answer)
        unseen = io.BytesIO(answer.stdout)
        outcome, length, *sizes = unseen.readline().split()
        self._length = max(self._length, int(length), 1)
        lines = [entry] * (outcome == b"appended") + [unseen.read(int(size)) for size in sizes]
        if outcome in (b"gone", b"behind") or (not lines and state.position < self._length):
            missing = place if outcome == b"gone" else f"{place}/{state.position - (outcome == b'behind')}"
            raise Unreadable(f"{missing} is gone, or cannot be read. {_WAY_OUT}")
        for number, line in enumerate(lines, 1):
            with reading(f"{place}/{self.state.position}", _WAY_OUT):
                if self.state.position:
                    self.state.apply(json.loads(line))
                else:  # it may have a million items, and nobody looks at a state without it
                    self.state = await asyncio.to_thread(_begun, state, line)
            await let_others_run(number, every=1 if len(line) > 10_000 else 10)
        return b"" if outcome == b"appended" else entry


async def fence(site: Site, directory: str) -> None:
    """Keep a driver that still remembers a damaged journal from claiming more jobs in it."""
    await files.shell(site.transport, 'mv -- "$1/journal" "$1/journal.damaged"', directory)


def _begun(empty: TreeState, first_entry: bytes) -> TreeState:
    state = type(empty)(empty.definition)
    state.apply(json.loads(first_entry))
    return state


def _encode(events: Sequence[Mapping[str, object]]) -> bytes:
    return json.dumps(events, separators=(",", ":")).encode() + b"\n"


async def ship_code(journal: Journal, modules: Mapping[str, str]) -> None:
    """Jobs submitted from now on get this code."""
    data = json.dumps(modules, sort_keys=True).encode()
    digest = hashlib.sha256(data).hexdigest()[:16]
    path = f"{journal.directory}/{journal.state.code}"
    if modules and (await journal.site.read([files.Slice(path, 0, len(data))]))[0] != files.Content(data, len(data)):
        name = f"code-{digest}-{journal.state.position}-{os.getpid()}.json"  # never rewritten under a reader
        await files.write(journal.site.transport, journal.directory, {name: data})
        await journal.append({"event": "code", "file": name})


async def shipped_code(journal: Journal) -> dict[str, str]:
    if journal.state.code is None:
        return {}
    [content] = await journal.site.read(
        [files.Slice(path := f"{journal.directory}/{journal.state.code}", 0, MAX_FILE_BYTES)]
    )
    advice = "Clear the task, which ships it again."
    if content is None:
        raise Unreadable(f"The tree's code is gone from {path}. {advice}")
    with reading(path, advice):
        return decode(dict[str, str], json.loads(content.data))
