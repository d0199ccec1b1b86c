"""Reads the usage record, and counts each attempt once."""

from __future__ import annotations

import asyncio
import json
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace

from airflow_provider_batch._admin.inventory import WALK_SECONDS
from airflow_provider_batch._model import usage_record
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.fitting import SHORTEST_MEASURED
from airflow_provider_batch._model.key import NO_DEPLOYMENT
from airflow_provider_batch._model.stored import decode
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._model.usage_record import DAY_SECONDS, Heading, start_of
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files

MOST_ATTEMPTS = 10_000_000  # each costs about 70 bytes of memory
_BYTES_PER_READ = 16 * MIB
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

    def add(self, wall: int, cpu: int, queue: int, peak_memory: int) -> None:
        self.count += 1
        if wall >= 0:
            self.wall += wall
            if wall > self.longest:
                self.longest = wall
            if cpu >= 0:
                self.cpu += cpu
                self.measured_wall += wall
                if wall >= _SHORTEST_MEASURED and cpu > self.busiest * wall:
                    self.busiest = cpu / wall
        if queue >= 0:
            self.queue += queue
            self.waiters += 1
        if peak_memory > self.peak_memory:
            self.peak_memory = peak_memory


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
    marker, *sizes = to_text(answer.stdout).split("\n")
    listed = (line.strip().partition(" ") for line in sizes)
    pieces = [
        files.Slice(f"{directory}/{name}", start, min(_BYTES_PER_READ, int(size) - start))
        for size, _, name in listed
        if "/" in name and size.isdecimal()
        for start in range(0, int(size), _BYTES_PER_READ)
    ]
    reader, rest = Reader(settings.deployment, settings.conn_type, since, until), b""
    for batch in _batches(pieces):
        for piece, content in zip(batch, await site.read(batch), strict=True):
            data = (rest if piece.start else rest + b"\n") + (content.data if content else b"")
            whole, _, rest = data.rpartition(b"\n")
            await asyncio.to_thread(reader.take, whole)
    reader.take(rest)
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


class Reader:
    """Of the lines about one attempt, the first judged one counts, or else the one with the longest run."""

    def __init__(self, deployment: str | None, conn_type: str, since: float, until: float = math.inf) -> None:
        self._ours, self._since, self._until = (deployment or NO_DEPLOYMENT, conn_type), since, until
        self._record = Record()
        self._headings: dict[bytes, Heading] = {}
        self._tallies: dict[tuple[bytes, int], Tally] = defaultdict(Tally)
        self._counted: set[int] = set()
        self._provisional: dict[int, tuple[int, bytes, tuple[int, ...]]] = {}

    def take(self, lines: bytes) -> None:
        for line in lines.split(b"\n"):
            if line[:_START_BYTES] == start_of(body := line[_START_BYTES:]):
                try:
                    self._take(body)
                except (ValueError, ArithmeticError):
                    self._record.damaged += 1
            elif (version := line.partition(b"\t")[0]).isdigit() and len(version) < 3 and b"\t" in line:
                is_newer = int(version) > usage_record.VERSION
                self._record.too_new += is_newer
                self._record.damaged += not is_newer
            elif line:
                self._record.damaged += 1
        if len(self._counted) + len(self._provisional) > MOST_ATTEMPTS:
            raise InvalidInput(f"More than {MOST_ATTEMPTS:,} jobs have ended since {_day(self._since)}. Ask for less.")

    def _take(self, body: bytes) -> None:
        time_text, token, text, *attempts = body.split(b"\t")
        if (heading := self._headings.get(text)) is None:
            heading = self._headings[text] = decode(Heading, json.loads(text))
        ended = int(time_text)
        if not self._since <= ended < self._until or (heading.deployment, heading.conn_type) != self._ours:
            return
        counted, tally = self._counted, self._tallies[text, ended // DAY_SECONDS]
        for attempt in attempts:
            name, wall, cpu, queue, peak = attempt.split(b" ")
            if (identity := hash(token + name)) in counted:
                continue
            if heading.is_provisional:
                news = (ended, text, (int(wall), int(cpu), int(queue), int(peak)))
                self._provisional[identity] = max(news, self._provisional.get(identity, news), key=_progress)
                continue
            counted.add(identity)
            tally.add(int(wall), int(cpu), int(queue), int(peak))
        if ended > tally.last_end:
            tally.last_end = ended

    def record(self) -> Record:
        """Call it once, after the last ``take``."""
        for identity, (ended, text, figures) in self._provisional.items():
            if identity not in self._counted:
                (tally := self._tallies[text, ended // DAY_SECONDS]).add(*figures)
                tally.last_end = max(tally.last_end, ended)
        self._record.entries = [
            Entry(self._headings[text], _day(day * DAY_SECONDS), tally)
            for (text, day), tally in self._tallies.items()
            if tally.count
        ]
        return self._record


def _progress(line: tuple[int, bytes, tuple[int, ...]]) -> tuple[int, ...]:
    """Run time first, and then whatever else was measured."""
    return line[2]
