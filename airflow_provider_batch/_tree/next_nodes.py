"""Which ready nodes go into the next submission, and when it goes. Pure."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.state import TreeState

MAX_NODES_PER_SUBMISSION = 10_000
_SECONDS_PER_JOB_IN_FLIGHT = 0.25


def choose(state: TreeState, most: int) -> tuple[list[Node], int | None]:
    """The next nodes to submit together within the tree's limit, and how many of them may run at once."""
    room, max_running = state.room, state.definition.max_running
    for request, group in state.ready.items():
        count, throttle = min(len(group), most), None
        if room is not None and max_running is None:
            count = min(count, room // state.weight_of(request))
        elif room is not None and max_running and count > room:
            # The throttle holds for the submission's whole life, so wait until it can be nearly the full one.
            count, throttle = (count, room) if room >= math.ceil(max_running * 0.75) else (0, None)
        if count > 0:
            return list(itertools.islice(group.values(), count)), throttle
    return [], None


class SubmitDelay:
    """``until`` is when the present wait ends, unless jobs end before that. No wait lasts beyond ``longest``."""

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._since = self.until = math.inf

    def lets_go(self, chosen: int, counts: Mapping[Stage, int], now: float) -> bool:
        """Whether to submit now the ``chosen`` nodes, of those that are ready."""
        if not chosen:
            self._since = self.until = math.inf
            return False
        self._since = min(self._since, now)
        self.until = self._since + min(self._longest, counts[Stage.CLAIMED] * _SECONDS_PER_JOB_IN_FLIGHT)
        if now < self.until:
            return False
        # Those that did not fit into this submission have waited already.
        self._since, self.until = -math.inf if chosen < counts[Stage.READY] else math.inf, math.inf
        return True
