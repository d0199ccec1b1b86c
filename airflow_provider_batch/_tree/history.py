"""A tree's state that also remembers each attempt. The view needs that, and a driver would only pay for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch._tree.state import Event, TreeState


class Run(NamedTuple):
    """
    One attempt of a node, or a pilot. Times are seconds; the first release noted no ``ended``.

    :param ordinal: how many of the node's attempts had failed before
    :param submitted: None for an item in a pilot, which has no job of its own
    """

    node: Node
    ordinal: int
    has_failed: bool
    submitted: float | None
    ended: float | None
    wall_time: float
    cpu_time: float
    peak_memory: int | None

    @property
    def queue_time(self) -> float | None:
        return max(0, self.ended - self.wall_time - self.submitted) if self.ended and self.submitted else None


class History(TreeState):
    """
    :ivar runs: in the order of their ends
    :ivar is_stopped: the task that drives the whole tree was stopped, and has had no new try
    """

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.runs: list[Run] = []
        self.is_stopped = False
        self._seen_at: float | None = None

    def apply(self, events: Sequence[Event]) -> None:
        self._seen_at = None
        super().apply(events)

    def _end_attempt(self, event: Event) -> Node | None:
        self._seen_at = self._seen_at or event.get("ended")
        if node := super()._end_attempt(event):
            self._add_run(node, event, has_failed=event["event"] == "setback" and "chain" not in event)
        return node

    def _on_pilot_end(self, event: Event) -> None:
        if pilot := self.packing.live.get(event["pilot"]):
            self._add_run(pilot.job, event, has_failed="cause" in event)
        super()._on_pilot_end(event)

    def _on_stop(self, event: Event) -> None:
        super()._on_stop(event)
        self.is_stopped |= "node" not in event and self.packing.is_stopped

    def _on_reset(self, event: Event) -> None:
        super()._on_reset(event)
        self.is_stopped = False

    def _add_run(self, node: Node, event: Event, *, has_failed: bool) -> None:
        submitted = node.submission.handle.submitted_at if node.submission and "chunk" not in event else None
        usage = event.get("wall_time", 0), event.get("cpu_time", 0), event.get("peak_memory")
        ended = event.get("ended", self._seen_at)
        self.runs.append(Run(node, len(node.failed_jobs), has_failed, submitted, ended, *usage))
