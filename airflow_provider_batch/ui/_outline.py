"""A tree's nodes in the order of an outline. A chain of follow-ons hangs below its first node, after its children."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from airflow_provider_batch._tree.nodes import Node

PAGE = 50
MAX_ROWS = 2000
_UNFOLDED_UP_TO = 40
_TROUBLES_UNFOLDED = 5
_URGENT = ("failed", "held")


class Outline:
    def __init__(self, nodes: Sequence[Node], states: Sequence[str], *, is_array: bool) -> None:
        self._nodes, self._states, self._is_array = nodes, states, is_array
        self._below: dict[int, list[int]] = defaultdict(list)
        self._counts: dict[int, Counter[str]] = {}
        for node in nodes:
            if above := node.head or node.parent:
                self._below[above.id].append(node.id)
        for node_id in sorted(self._below, reverse=True):  # a node is always younger than the one above it
            counts = self._counts[node_id] = Counter(states[each] for each in self._below[node_id])
            for each in filter(self._counts.__contains__, self._below[node_id]):
                counts.update(self._counts[each])
            if any(state in counts for state in _URGENT):
                self._below[node_id].sort(key=self._urgency)
        self._unfolded = self._unfolded_at_first()

    def below(self, node_id: int) -> list[int]:
        """Those with failures first, then those with holds."""
        return self._below.get(node_id, [])

    def counts_below(self, node_id: int) -> dict[str, int]:
        return self._counts.get(node_id, {})

    def rows(self, choices: Mapping[int, int]) -> list[dict[str, Any]]:
        """``choices`` says for some nodes how many of the rows below them to show."""
        return list(islice(self._walk(choices), MAX_ROWS))

    def _walk(self, choices: Mapping[int, int]) -> Iterator[dict[str, Any]]:
        pending: list[dict[str, Any]] = [{"id": 0, "depth": -self._is_array}] if self._nodes else []
        while pending:
            row = pending.pop()
            if "more" in row:
                yield row
                continue
            below, depth = self.below(row["id"]), row["depth"] + 1
            shown = min(len(below), choices.get(row["id"], PAGE if row["id"] in self._unfolded else 0))
            if row["depth"] >= 0:  # an array's root is not a job
                yield {**row, "below": len(below), "shown": shown}
            if 0 < shown < len(below):
                pending.append({"id": row["id"], "depth": depth, "shown": shown, "more": len(below) - shown})
            pending += [{"id": each, "depth": depth} for each in reversed(below[: min(shown, MAX_ROWS)])]

    def _urgency(self, node_id: int) -> int:
        own, below = self._states[node_id], self._counts.get(node_id, ())
        return 0 if own == "failed" or "failed" in below else 1 if own == "held" or "held" in below else 2

    def _unfolded_at_first(self) -> set[int]:
        """All of a small tree; of a large one, the root and the ways to the first nodes in trouble."""
        if len(self._nodes) <= _UNFOLDED_UP_TO:
            return set(self._below)
        unfolded = {0}
        troubled = (node for urgent in _URGENT for node in self._nodes if self._states[node.id] == urgent)
        for node in islice(troubled, _TROUBLES_UNFOLDED):
            while (above := node.head or node.parent) and above.id not in unfolded:
                unfolded.add(above.id)
                node = above
        return unfolded
