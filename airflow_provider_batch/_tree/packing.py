"""The pilots of a tree or an array, and the chunks of nodes on offer to them. Only ``TreeState`` changes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from airflow_provider_batch._tree.nodes import Node, Stage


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
    :param chunks: those with open nodes, by number
    :param offered: how many there have been
    :param round: grows with each submission of pilots and each withdrawal, so that of two drivers only one acts
    :param futile: what each of the last pilots that did nothing ended with
    :param interrupted: the nodes that were running when a pilot ended
    """

    pilots: list[Pilot] = field(default_factory=list)
    live: dict[int, Pilot] = field(default_factory=dict)
    chunks: dict[int, Chunk] = field(default_factory=dict)
    offered: int = 0
    round: int = 0
    futile: list[str] = field(default_factory=list)
    is_hopeless: bool = False
    interrupted: set[int] = field(default_factory=set)

    def of_job(self, job: Node) -> Pilot:
        return self.pilots[-job.id - 1]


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
