"""Ready nodes wait a little for those that the jobs in flight will make ready, so that one submission serves all."""

from __future__ import annotations

import math
from collections.abc import Mapping

from airflow_provider_batch._tree.nodes import Stage

_SECONDS_PER_JOB_IN_FLIGHT = 0.25


class Gathering:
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
