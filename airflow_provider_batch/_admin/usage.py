"""Reads the usage record, and counts each attempt once."""

from __future__ import annotations

import asyncio
import math
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple
from zlib import crc32

from airflow_provider_batch._admin.inventory import WALK_SECONDS
from airflow_provider_batch._model import usage_record
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.fitting import SHORTEST_MEASURED
from airflow_provider_batch._model.key import NO_DEPLOYMENT
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._model.usage_record import DAY_SECONDS, UNMEASURED, Heading, start_of
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files

MOST_ATTEMPTS = 10_000_000  # each costs about 70 bytes of memory
_BYTES_PER_READ = 8 * MIB
_VERSION, _ANY_START = b"%d" % usage_record.VERSION, re.compile(rb"(\d{1,3})\t")
_WORDS = 5  # of an attempt: its name and four figures
_START_BYTES = len(start_of(b""))
_SHORTEST_MEASURED = SHORTEST_MEASURED.total_seconds() * 1000

# Arguments: the record's directory, and the first day. Prints work_dir's marker, then each file's size and name.
_LIST = r"""
export LC_ALL=C; [ -d "$1" ] || exit 0; cd -- "$1" || exit; shopt -s nullglob
markers=(../marker-*); echo "${markers[0]}"
for day in [0-9]*; do
    names=("$day"/*)
    [[ $day < $2 ]] || ((${#names[@]} == 0)) || wc -c -- "${names[@]}" || exit
done
"""


@dataclass(slots=True)
class Tally:
    """
    Of the attempts that share a heading and a day. Times are milliseconds.

    :param measured_wall: the run time of those whose CPU time is known
    :param waiters: how many have a time in the queue
    :param busiest: the most CPUs that one of them kept busy, on average
    :param last_end: epoch seconds
    """

    count: int = 0
    wall: int = 0
    cpu: int = 0
    measured_wall: int = 0
    queue: int = 0
    waiters: int = 0
    peak_memory: int = 0
    longest: int = 0
    busiest: float = 0
    last_end: int = 0

    def add(self, words: Sequence[bytes], ended: int) -> None:
        """``words`` are those of many attempts in a row. A million of them leave no time for a loop over each."""
        walls, cpus, queues, peaks = (list(map(int, words[place::_WORDS])) for place in range(1, _WORDS))
        self.count += len(walls)
        self.wall += _sum_measured(walls)
        self.queue += _sum_measured(queues)
        self.waiters += len(queues) - queues.count(UNMEASURED)
        self.peak_memory = max(self.peak_memory, *peaks)
        self.longest = max(self.longest, *walls)
        self.last_end = max(self.last_end, ended)
        if UNMEASURED in walls or UNMEASURED in cpus:
            have_both = [UNMEASURED not in pair for pair in zip(walls, cpus, strict=True)]
            walls, cpus = list(compress(walls, have_both)), list(compress(cpus, have_both))
        self.cpu += sum(cpus)
        self.measured_wall += sum(walls)
        busy = [cpu / wall for wall, cpu in zip(walls, cpus, strict=True) if wall >= _SHORTEST_MEASURED]
        self.busiest = max([self.busiest, *busy])


def _sum_measured(figures: list[int]) -> int:
    return sum(figures) - UNMEASURED * figures.count(UNMEASURED)


@dataclass(frozen=True)
class Entry:
    """``day`` is in UTC, as in ``2026-03-01``."""

    heading: Heading
    day: str
    tally: Tally


@dataclass
class Record:
    """``damaged`` and ``too_new`` count lines that were left out. Connections with one ``source`` have one record."""

    entries: list[Entry] = field(default_factory=list)
    damaged: int = 0
    too_new: int = 0
    source: object = None

    @property
    def warnings(self) -> list[str]:
        counts = {"damaged": self.damaged, "from a newer release": self.too_new}
        return [f"Lines of the usage record that are {why}, and left out: {n}." for why, n in counts.items() if n]


async def read(site: Site, since: float, until: float = math.inf) -> Record:
    """Those of this deployment and type of connection that ended in this time, in epoch seconds."""
    settings = site.settings
    directory = f"{(await site.paths()).work_dir}/{usage_record.DIRECTORY}"
    answer = await files.shell(site.transport, _LIST, directory, _day(max(0, since)), timeout=WALK_SECONDS)
    if answer.returncode:
        raise files.failure(f"Could not list {directory} on {site.transport.host}", answer)
    marker, *listing = to_text(answer.stdout).split("\n")
    listed = (line.strip().partition(" ") for line in listing)
    sizes = {f"{directory}/{name}": int(size) for size, _, name in listed if "/" in name and size.isdecimal()}
    pieces = [
        files.Slice(path, start, min(_BYTES_PER_READ, size - start))
        for path, size in sizes.items()
        for start in range(0, size, _BYTES_PER_READ)
    ]
    reader, rest = Reader(settings.deployment, settings.conn_type, since, until), b""
    for batch in _batches(pieces):
        for piece, content in zip(batch, await site.read(batch), strict=True):
            whole, rest = rest + (content.data if content else b""), b""
            if piece.start + piece.length < sizes[piece.path]:
                whole, _, rest = whole.rpartition(b"\n")
            await asyncio.to_thread(reader.take, whole)
    source = (marker or f"{site.transport.host}:{directory}", settings.deployment, settings.conn_type)
    return replace(await asyncio.to_thread(reader.record), source=source)


def _batches(pieces: list[files.Slice]) -> list[list[files.Slice]]:
    batches: list[list[files.Slice]] = []
    room = 0
    for piece in pieces:
        if piece.length > room:
            batches.append([])
            room = _BYTES_PER_READ
        batches[-1].append(piece)
        room -= piece.length
    return batches


def _day(at: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(at))


class _Provisional(NamedTuple):
    """``figures`` begin with the run time."""

    figures: tuple[int, ...]
    heading: bytes
    ended: int
    words: list[bytes]


class Reader:
    """Of the lines about one attempt, a judged one counts, or else the one with the longest run."""

    def __init__(self, deployment: str | None, conn_type: str, since: float, until: float = math.inf) -> None:
        self._ours, self._since, self._until = (deployment or NO_DEPLOYMENT, conn_type), since, until
        self._record = Record()
        self._headings: dict[bytes, Heading] = {}
        self._tallies: dict[tuple[bytes, int], Tally] = defaultdict(Tally)
        self._counted: set[int] = set()
        self._provisional: dict[int, _Provisional] = {}

    def take(self, lines: bytes) -> None:
        for (text, _), (ends, attempts) in self._grouped(lines).items():
            try:
                self._count(text, max(ends), b" ".join(attempts).split())
            except (ValueError, ArithmeticError):
                self._record.damaged += len(ends)
        if len(self._counted) + len(self._provisional) > MOST_ATTEMPTS:
            raise InvalidInput(f"More than {MOST_ATTEMPTS:,} jobs have ended since {_day(self._since)}. Ask for less.")

    def _grouped(self, lines: bytes) -> dict[tuple[bytes, int], tuple[list[int], list[bytes]]]:
        """By heading and day: each line's time, and its attempts with the token before their names."""
        groups: dict[tuple[bytes, int], tuple[list[int], list[bytes]]] = defaultdict(lambda: ([], []))
        since, until = self._since, self._until
        for line in filter(None, lines.split(b"\n")):
            try:
                version, checksum, time_text, token, text, attempts = line.split(b"\t", 5)
                if version != _VERSION or int(checksum, 16) != crc32(line[_START_BYTES:]):
                    raise ValueError
                ended = int(time_text)
            except ValueError:
                is_newer = (start := _ANY_START.match(line)) is not None and int(start[1]) > usage_record.VERSION
                self._record.too_new += is_newer
                self._record.damaged += not is_newer
                continue
            if since <= ended < until:
                ends, own = groups[text, ended // DAY_SECONDS]
                ends.append(ended)
                own.append(token + attempts.replace(b"\t", b" " + token))
        return groups

    def _count(self, text: bytes, ended: int, words: list[bytes]) -> None:
        if (heading := self._headings.get(text)) is None:
            heading = self._headings[text] = usage_record.parse_heading(text)
        if (heading.deployment, heading.conn_type) != self._ours:
            return
        if len(words) % _WORDS:
            raise ValueError
        identities, starts = list(map(hash, words[::_WORDS])), range(0, len(words), _WORDS)
        if heading.is_provisional:
            for identity, place in zip(identities, starts, strict=True):
                own = words[place : place + _WORDS]
                news = _Provisional(tuple(map(int, own[1:])), text, ended, own)
                self._provisional[identity] = max(news, self._provisional.get(identity, news))
            return
        if len(new := set(identities) - self._counted) < len(identities):
            places = dict(zip(identities, starts, strict=True))
            words = [word for each in new for word in words[places[each] : places[each] + _WORDS]]
        if words:
            self._tallies[text, ended // DAY_SECONDS].add(words, ended)
            self._counted |= new

    def record(self) -> Record:
        """Call it once, after the last ``take``."""
        for identity, each in self._provisional.items():
            if identity not in self._counted:
                self._tallies[each.heading, each.ended // DAY_SECONDS].add(each.words, each.ended)
        self._record.entries = [
            Entry(self._headings[text], _day(day * DAY_SECONDS), tally)
            for (text, day), tally in self._tallies.items()
            if tally.count
        ]
        return self._record
