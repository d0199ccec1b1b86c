"""
A driver's part in pilots: it offers chunks, says when more pilots are wanted, and reads what they have done.

A slot takes a chunk by making a file that only one can make. What it has not run is offered again only when it has
said so, or when the scheduler has said that its pilot has ended. So no item runs in two places at once.
When those files are lost, nobody can say who has which chunk: all pilots are recalled, and then all chunks withdrawn.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from airflow_provider_batch._jobs import usage
from airflow_provider_batch._jobs.finish import Ended, examine
from airflow_provider_batch._jobs.follow import Followed
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._transport import files
from airflow_provider_batch._tree import chunks
from airflow_provider_batch._tree.chunks import Reading
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch._tree.packing import Chunk, Pilot, as_runs, is_pilot
from airflow_provider_batch._tree.pilot_ends import Ran, is_suspect, item_ends, pilot_end, used_by
from airflow_provider_batch._tree.pilot_orders import Shape, chunk_files
from airflow_provider_batch._tree.report import TreeLog
from airflow_provider_batch._tree.state import Event

_MOST_ON_OFFER = 40_000
_LARGEST_CHUNK = 1000
_ITEMS_PER_ENTRY = 5000
_BYTES_PER_READ, _LONGEST_LINE = 4 * MIB, 160 * 1024
_SHORTEST_PAUSE, _USUAL_PAUSE, _LONGEST_PAUSE = 0.25, 2.0, 15.0
_LEAST_FUTILE_PILOTS = 3
_PILOT_FAILED = 125
_SECONDS_TO_LEAVE = 1
_CHUNKS_PER_REMOVAL = 200
_BEGUN = "begun"  # written before any chunk can be taken, and never after, so that a purge shows


@dataclass
class _News:
    """
    Of one read. With ``is_cut`` there is more.

    :param pilots: how many there were before the read, and ``live`` those that had not ended
    :param spoiled: the chunks whose files do not tell who has them
    """

    pilots: int
    live: set[int]
    spoiled: set[int] = field(default_factory=set)
    readings: dict[int, Reading] = field(default_factory=dict)
    ran: list[Ran] = field(default_factory=list)
    returns: list[Event] = field(default_factory=list)
    is_cut: bool = False


class Fleet:
    """:ivar look_at: when to read the chunks' files again, on the monotonic clock"""

    def __init__(self, journal: Journal, log: Log, tree_log: TreeLog) -> None:
        self._journal, self._site, self._state, self._packing = (
            journal,
            journal.site,
            journal.state,
            journal.state.packing,
        )
        self._log, self._tree_log = log, tree_log
        self._readings: dict[int, Reading] = {}
        self._written = 0  # chunks below this number have their files
        self._all_read_at: tuple[int, int] | None = None
        self._unneeded: list[str] = []
        self._dismissed: set[Pilot] = set()
        self._at_work: set[Node] = set()  # the jobs of the pilots that have reported since the last `tidy`
        self._news_at = self.look_at = time.monotonic()

    @property
    def shape(self) -> Shape:
        return Shape.of(self._journal)

    @property
    def running(self) -> int:
        """Items, as far as we have read."""
        return len(self._readings.keys() & self._packing.chunks.keys())

    def _free(self) -> list[Chunk]:
        return [each for each in self._packing.chunks.values() if not each.share and each.number not in self._readings]

    @property
    def _has_given_up(self) -> bool:
        packing = self._packing
        return packing.is_hopeless or len(packing.futile) >= max(_LEAST_FUTILE_PILOTS, self.shape.pilots.jobs + 1)

    @property
    def _moment(self) -> tuple[int, int]:
        """Changes whenever a pilot comes or goes."""
        return self._packing.round, len(self._packing.live)

    async def _withdraw(self) -> None:
        """Once no pilot is left, and all that they have reported is on record."""
        state, packing = self._state, self._packing
        has_work = bool(packing.chunks) or any(map(state.is_for_pilots, state.ready))
        is_due = self._has_given_up or packing.is_recalled or (packing.is_stopped and has_work)
        if is_due and not packing.live and self._all_read_at == self._moment:
            event = {"event": "withdraw", "round": packing.round}
            if self._has_given_up:
                message = f"No pilot gets any item done. The last: {packing.futile[-1]}"
                event |= {"message": message, "cause": packing.pilots[-1].ended_by if packing.pilots else None}
            await self._journal.append(event)

    async def offer(self) -> None:
        """Chunks shrink as the work runs out, so that all slots end at about the same time."""
        await self._withdraw()
        state, packing, shape = self._state, self._packing, self.shape
        if packing.is_halted:
            return
        groups = [group for request, group in state.ready.items() if state.is_for_pilots(request)]
        left, room = sum(map(len, groups)), _MOST_ON_OFFER - sum(len(each.open) for each in packing.chunks.values())
        if left and room > _MOST_ON_OFFER // 2 and not state.closed:
            ids, parts, offered = itertools.chain(*groups), 2 * shape.pilots.jobs * shape.slots, []
            while left > 0 and room > 0:
                size = max(1, min(left // parts, _LARGEST_CHUNK, _MOST_ON_OFFER // parts))
                offered.append(as_runs(itertools.islice(ids, size)))
                left, room = left - size, room - size
            await self._journal.append({"event": "offer", "first": packing.offered, "chunks": offered})
        if self._written < packing.offered and not shape.has_shares:
            await self._write_chunks()

    async def _write_chunks(self) -> None:
        """Any driver may, and again: the number of a chunk stands for the same nodes for good."""
        offered, wanted = self._packing.offered, [each for each in self._free() if each.number >= self._written]
        begun = {} if self._packing.is_exposed else {_BEGUN: b""}
        contents = begun | dict(
            zip((str(each.number) for each in wanted), await chunk_files(self._journal, wanted), strict=True)
        )
        await files.write(self._site.transport, self._directory, {**contents, chunks.OFFERED: f"{offered}\n".encode()})
        self._written = offered
        self._expect_news()

    @property
    def _directory(self) -> str:
        return f"{self._journal.directory}/{chunks.OF_TREE}"

    def wanted(self, most: int) -> tuple[int, list[Chunk]]:
        """How many pilots to submit now, and for which chunks."""
        state, shape, free = self._state, self.shape, self._free()
        count = shape.pilots.jobs - len(self._packing.live.keys() - {each.number for each in self._dismissed})
        if not free or count <= 0 or self._has_given_up or self._packing.is_halted:
            return 0, []
        if state.definition.is_array or shape.has_shares:  # a tree's first node stands for many
            count = min(count, math.ceil(len(free) / shape.slots))
        if (room := state.room) is not None:
            count = min(count, room // shape.weight)
        if shape.has_shares and count > 0:
            return 1, free[::count]
        return max(0, min(count, most)), free

    def tell(self, followed: Followed, node: Node, status: JobStatus) -> None:
        """Only the first start of a pilot takes chunks, and it has them until the job has ended."""
        if status.starts > (status.state is not State.QUEUED) and not status.state.is_final:
            followed.cancel([node.member], "it was requeued, and a new pilot takes its place")
        self._expect_news()

    def _expect_news(self) -> None:
        self._news_at = time.monotonic()
        self.look_at = min(self.look_at, self._news_at + _SHORTEST_PAUSE)

    async def record(self, ended: Mapping[Pilot, Ended]) -> None:
        """Put on record what the items have come to, and then that these pilots have ``ended``."""
        if statuses := await self._with_files(ended):
            await self._read()
            await self._record_pilot_ends(statuses)
        if time.monotonic() >= self.look_at or self._all_read_at != self._moment:
            await self._read()

    async def _with_files(self, ended: Mapping[Pilot, Ended]) -> dict[Pilot, JobStatus]:
        """A file system may lag. A pilot that ends well writes its exit record last, so that is waited for."""
        if not (ended and self._packing.chunks):
            return {pilot: each.status for pilot, each in ended.items()}
        pilots = {each: pilot for pilot, each in ended.items()}
        examined = await examine(self._site, list(pilots), self._state.definition.spec.rules)
        return {pilots[each.ended]: each.judgement.status for each in examined}

    async def _record_pilot_ends(self, ended: Mapping[Pilot, JobStatus]) -> None:
        free, events = self._free(), []
        for pilot, status in ended.items():
            has_left_work = (
                bool(free) and free[0].number < pilot.chunks_before and not (pilot.items or self.shape.has_shares)
            )
            event, words = await pilot_end(self._journal, pilot, status, has_left_work=has_left_work)
            is_our_doing = pilot in self._dismissed or pilot.job.after_cancel is not None
            has_begun = status.state is not State.FAILED or status.exit_code != _PILOT_FAILED
            is_at_work = has_begun and any(
                each.pilot == pilot.number and not each.is_given_back for each in self._readings.values()
            )
            if self.shape.has_shares:  # its share is read next, and any item that it has done makes up for this
                event = {"futile": f"Job {status.job_id} has ended, and sent back no report.", **event}
            events.append(
                {name: each for name, each in event.items() if name != "futile" or not (is_our_doing or is_at_work)}
            )
            if words and not is_our_doing:
                self._tree_log.pilot_ended(words)
            if has_left_work:
                self._written = 0  # the files may be gone
        used = [used_by(pilot, status, verdict_of(status, Rules())) for pilot, status in ended.items()]
        await usage.record(self._site, used, self._log, self._journal.owner)
        await self._journal.append(*events)

    async def _read(self) -> None:
        packing = self._packing
        moment, news, watched = self._moment, _News(len(packing.pilots), set(packing.live)), self._watched()
        length = max(_LONGEST_LINE, _BYTES_PER_READ // max(1, len(watched)))
        pieces = [files.Slice(path, self._reading_of(chunk).offset, length) for chunk, path in watched.items()]
        begun = [files.Slice(f"{self._directory}/{_BEGUN}")] * (
            packing.is_exposed and any(not c.share for c in watched)
        )
        contents = await self._site.read(pieces + begun)
        for chunk, content in zip(watched, contents, strict=False):
            news.is_cut |= len(news.ran) >= _ITEMS_PER_ENTRY
            if len(news.ran) < _ITEMS_PER_ENTRY and (content or chunk.share or chunk.number in self._readings):
                self._take(news, chunk, content, length)
        ends = await item_ends(self._journal, news.ran, self._log) if news.ran else []
        is_spoiled = bool(news.spoiled or (begun and not contents[-1]))
        events = [*(each.event for each in ends), *(() if is_spoiled or packing.is_recalled else news.returns)]
        if is_spoiled and not packing.is_recalled:
            await self._recall(moment[0], events)
        elif events:
            await self._journal.append(*events)
        self._at_work |= {each.pilot.job for each in news.ran}
        has_new_owners = bool(news.readings.keys() - self._readings.keys())
        self._readings |= news.readings
        for number in news.spoiled if packing.is_recalled else ():
            self._readings.pop(number, None)
        for end in ends:
            self._tree_log.ended(end)
        may_be_more = has_new_owners and bool(self._free()) and next(reversed(watched)).number in news.readings
        self._all_read_at = None if news.is_cut or may_be_more else moment
        self._pace(is_news=bool(events) or has_new_owners, is_behind=self._all_read_at != self._moment)

    async def _recall(self, round_read: int, ends: Sequence[Event]) -> None:
        """If the cause is only a pilot that we do not know of yet, the round has passed, and this changes nothing."""
        words = f"Files in {self._directory} are gone or damaged, or the disk was full."
        await self._journal.append(*ends, {"event": "recall", "round": round_read, "futile": words})
        if self._packing.is_recalled:
            self._log.warning("%s What is left is handed out again when all pilots have ended.", words)

    def _reading_of(self, chunk: Chunk) -> Reading:
        return self._readings.get(chunk.number) or Reading()

    def _take(self, news: _News, chunk: Chunk, content: files.Content | None, length: int) -> None:
        before, data = self._reading_of(chunk), content.data if content else b""
        reading, reports = before.after(data)
        number = chunk.share[0] if chunk.share else reading.pilot
        if number is None and not reading.offset and content and news.live:  # its slot is about to write its name
            news.readings[chunk.number] = reading
            return
        # In a file that has lost its first line, an item's line stands in that place.
        is_whole = chunk.share or (content and content.size >= before.offset and " " not in reading.machine)
        if number is None or number >= news.pilots or not is_whole:
            news.spoiled.add(chunk.number)
            return
        news.readings[chunk.number] = reading
        pilot, left = self._packing.pilots[number], dict(chunk.open)
        news.ran += [
            Ran(node, chunk.number, pilot, reading.machine, each)
            for each in reports
            if (node := left.pop(each.node, None))
        ]
        if len(data) == length and reading.offset > before.offset:
            news.is_cut = True
        elif left and (reading.is_given_back or number not in news.live):
            event = {"event": "return", "chunk": chunk.number}
            if not (reading.is_given_back or pilot.job.after_cancel):
                # A share that never came back does not tell which of its items took the memory.
                running = [next(iter(left))] if content else list(left) * (pilot.ended_by == Cause.OUT_OF_MEMORY)
                event |= {"running": running, "suspect": is_suspect(pilot)}
                for node_id in running:
                    self._tree_log.interrupted(left[node_id], pilot.job.member)
            news.returns.append(event)

    def _watched(self) -> dict[Chunk, str]:
        """With their files. Slots take chunks in order, so of the free ones only the first few can have been taken."""
        packing, shape, watched = self._packing, self.shape, {}
        for chunk in packing.chunks.values():
            if chunk.share and not (pilot := packing.pilots[chunk.share[0]]).is_live:
                watched[chunk] = f"{pilot.job.directory}/{chunks.OF_PILOT}/{chunk.share[1]}.taken"
        shared = [chunk for number, chunk in packing.chunks.items() if number in self._readings and not chunk.share]
        shared += [] if shape.has_shares else self._free()[: 4 * shape.pilots.jobs * shape.slots + 100]
        return watched | {chunk: f"{self._directory}/{chunk.number}.taken" for chunk in shared}

    def _pace(self, *, is_news: bool, is_behind: bool) -> None:
        """A tree's next level waits for us, and so does the end of an array."""
        now = time.monotonic()
        self._news_at = now if is_news else self._news_at
        is_urgent = not (self._state.definition.is_array and self._free())
        least = min(_SHORTEST_PAUSE if is_urgent else _USUAL_PAUSE, self._site.settings.poll_interval)
        self.look_at = now if is_behind else now + max(least, min(_LONGEST_PAUSE, (now - self._news_at) / 5))
        if not (self._packing.chunks or is_behind):
            self.look_at = math.inf

    async def tidy(self, following: Sequence[tuple[Followed, Node]]) -> None:
        """Let the pilots go once nothing more can come for them. ``following`` has all of this driver's jobs."""
        state, packing = self._state, self._packing
        for followed in dict.fromkeys(followed for followed, node in following if node in self._at_work):
            followed.note_signs_of_life()
        self._at_work.clear()
        may_add = not (state.definition.is_array or all(is_pilot(node) for _, node in following))
        is_over = not (packing.chunks or may_add or any(map(state.is_for_pilots, state.ready)))
        pilots = {packing.of_job(node): followed for followed, node in following if is_over and is_pilot(node)}
        if idle := [each for each in pilots if each not in self._dismissed]:
            with contextlib.suppress(Outage):
                await self._site.write({f"{each.job.directory}/{job_directory.DISMISSED}": b"" for each in idle})
            self._dismissed.update(idle)
        for pilot in idle:
            pilots[pilot].dismiss(pilot.job.member, "no work is left for it")
            pilots[pilot].subscription.not_before = time.monotonic() + _SECONDS_TO_LEAVE  # most end by themselves
        await self._remove_unneeded(is_last=is_over)

    async def _remove_unneeded(self, *, is_last: bool) -> None:
        """The file that says that a chunk is taken stays, so that no slot takes it again."""
        for number in self._readings.keys() - self._packing.chunks.keys():
            del self._readings[number]
            self._unneeded.append(str(number))
        if len(self._unneeded) >= (1 if is_last else _CHUNKS_PER_REMOVAL):
            names, self._unneeded = self._unneeded, []
            with contextlib.suppress(Outage):
                await files.shell(self._site.transport, 'cd -- "$1" && shift && rm -f -- "$@"', self._directory, *names)
