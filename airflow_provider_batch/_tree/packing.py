"""The pilots of a tree or an array, the chunks of nodes on offer to them, and what events do to both."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from airflow_provider_batch._model.status import Cause
from airflow_provider_batch._tree.nodes import Node, Stage

_HOPELESS = (Cause.QUEUE_TIMEOUT, Cause.HELD_TIMEOUT, Cause.HELD)


@dataclass(eq=False)
class Chunk:
    """
    Nodes that one slot runs in this order.

    :param open: those with no end on record, by id
    :param share: without a shared file system, the number of the pilot that was given it, and its number there
    """

    number: int
    open: dict[int, Node]
    share: tuple[int, int] | None = None


@dataclass(eq=False)
class Pilot:
    """
    :param job: stands for it in its submission, so that it is followed and stopped as any node's job is
    :param chunks_before: how many had been offered when it was submitted
    :param ended_by: the cause, once it has ended
    """

    number: int
    job: Node
    chunks_before: int
    items: int = 0
    ended_by: str | None = None

    @property
    def is_live(self) -> bool:
        return self.job.stage is Stage.CLAIMED


@dataclass
class Packing:
    """
    Only ``TreeState`` changes it, and that moves the nodes which these methods return.

    :param chunks: those with open nodes, by number
    :param offered: how many there have been
    :param round: grows with each submission of pilots, withdrawal and new try, so that a driver that lags cannot act
    :param futile: what each of the last pilots that did nothing ended with
    :param interrupted: the nodes that were running when a pilot ended
    :param is_exposed: there has been a pilot since the last withdrawal, so any chunk may have been taken
    :param is_recalled: the files no longer tell who has which chunk, so all pilots must end
    :param is_stopped: the task was stopped, and has had no new try; or all was cancelled, and not cleared
    """

    pilots: list[Pilot] = field(default_factory=list)
    live: dict[int, Pilot] = field(default_factory=dict)
    chunks: dict[int, Chunk] = field(default_factory=dict)
    offered: int = 0
    round: int = 0
    futile: list[str] = field(default_factory=list)
    is_hopeless: bool = False
    interrupted: set[int] = field(default_factory=set)
    is_exposed: bool = False
    is_recalled: bool = False
    is_stopped: bool = False

    @property
    def is_halted(self) -> bool:
        return self.is_recalled or self.is_stopped

    def of_job(self, job: Node) -> Pilot:
        return self.pilots[-job.id - 1]

    def add_pilots(self, jobs: Sequence[Node], share: Sequence[int]) -> None:
        self.round, self.is_exposed = self.round + 1, True
        for own_number, number in enumerate(share):
            if chunk := self.chunks.get(number):
                chunk.share = (len(self.pilots), own_number)
        for number, job in enumerate(jobs, len(self.pilots)):
            self.pilots.append(self.live.setdefault(number, Pilot(number, job, self.offered)))

    def add_chunks(self, chunks: Sequence[dict[int, Node]]) -> None:
        self.chunks |= {number: Chunk(number, nodes) for number, nodes in enumerate(chunks, self.offered)}
        self.offered += len(chunks)

    def end_item(self, chunk_number: int, node_id: int, pilot_number: int, place: str) -> Node | None:
        if not (chunk := self.chunks.get(chunk_number)) or not (node := chunk.open.pop(node_id, None)):
            return None
        if not chunk.open:
            del self.chunks[chunk.number]
        pilot = self.pilots[pilot_number]
        pilot.items += 1
        self.futile.clear()
        self.is_hopeless = False
        node.submission, node.member, node.place = pilot.job.submission, pilot.job.member, place
        node.attempts += 1
        return node

    def take_back(self, number: int, running: Iterable[int], *, is_suspect: bool) -> Collection[Node]:
        """What a slot has left of a chunk."""
        if (chunk := self.chunks.pop(number, None)) is None:
            return ()
        for node_id in chunk.open.keys() & running:
            self.interrupt(chunk.open[node_id], is_suspect=is_suspect)
        return chunk.open.values()

    def interrupt(self, node: Node, *, is_suspect: bool) -> None:
        """One that is cut short twice gets a job of its own too."""
        if is_suspect or node.id in self.interrupted:
            node.request = replace(node.request, is_alone=True)
        self.interrupted.add(node.id)

    def end_pilot(self, number: int, cause: str | None, futile: str | None) -> Node | None:
        if (pilot := self.live.pop(number, None)) is None:
            return None
        pilot.ended_by = cause
        if futile and not pilot.items:
            self.futile.append(futile)
            self.is_hopeless |= cause in _HOPELESS
        return pilot.job

    def on_offer(self) -> list[Node]:
        return [node for chunk in self.chunks.values() for node in chunk.open.values()]

    def withdraw(self) -> list[Node]:
        nodes, self.chunks = self.on_offer(), {}
        self.round, self.is_exposed, self.is_recalled = self.round + 1, False, False
        return nodes

    def forgive(self) -> None:
        """Pilots get another chance."""
        self.round, self.futile, self.is_hopeless = self.round + 1, [], False


def is_pilot(node: Node) -> bool:
    return node.id < 0


def as_runs(ids: Iterable[int]) -> list[int]:
    """The first id and the length of each run of consecutive ones."""
    runs: list[int] = []
    for each in ids:
        if runs and runs[-2] + runs[-1] == each:
            runs[-1] += 1
        else:
            runs += (each, 1)
    return runs


def from_runs(runs: Sequence[int]) -> Iterator[int]:
    for first, length in zip(runs[::2], runs[1::2], strict=True):
        yield from range(first, first + length)
