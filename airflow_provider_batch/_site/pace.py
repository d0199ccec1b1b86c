"""When the poller's next status query and next file read are due. Times are seconds on one monotonic clock."""

from __future__ import annotations

import math
from dataclasses import dataclass

from airflow_provider_batch._site.retry import LONGEST_SECONDS, jittered_delay

# Pauses grow with the time since the last news, so that a delay stays small beside the wait that came before it.
_PAUSE_PER_QUIET_SECOND = 0.2
# Among thousands of jobs there is always news. Unless someone hurries it, a larger query is made more rarely.
_JOBS_PER_SECOND = 400
_FILES_PER_SECOND = 250  # each costs the site's file server a look-up
_EAGER_READ_PAUSE, _USUAL_READ_PAUSE, _LONGEST_READ_PAUSE = 0.25, 1.0, 15.0
_EAGER_SECONDS = 3.0
_LONGEST_SAVING_SECONDS = 5.0


def saving_pause(poll_interval: float) -> float:
    """How long work may be put off to save the scheduler a request. A long interval must not slow a tree."""
    return min(poll_interval, _LONGEST_SAVING_SECONDS)


@dataclass
class QueryPace:
    news_at: float = -math.inf
    _began_at: float = -math.inf
    _jobs: int = 0
    _failures: int = 0
    _retry_at: float = -math.inf

    def hurry(self, now: float) -> None:
        self.news_at, self._jobs = now, 0

    def begin(self, now: float, jobs: int) -> None:
        self._began_at, self._jobs = now, jobs

    def succeed(self) -> None:
        self._failures = 0

    def fail(self, now: float, poll_interval: float) -> None:
        self._failures += 1
        self._retry_at = now + jittered_delay(self._failures, poll_interval)

    def next_time(self, poll_interval: float, not_before: float = -math.inf, due: float = math.inf) -> float:
        """Nobody needs a query before ``not_before``, and someone needs one at ``due``."""
        earliest = max(self._began_at + poll_interval, not_before)
        if self._failures:
            return max(earliest, self._retry_at)
        pause = max(self._jobs / _JOBS_PER_SECOND, (self._began_at - self.news_at) * _PAUSE_PER_QUIET_SECOND)
        return max(earliest, min(self._began_at + min(LONGEST_SECONDS, pause), due))


@dataclass
class ReadPace:
    news_at: float = -math.inf
    failures: int = 0
    _began_at: float = -math.inf
    _files: int = 0
    _eager_until: float = -math.inf

    def expect_quick_ends(self, now: float) -> None:
        self.news_at, self._eager_until = now, now + _EAGER_SECONDS

    def begin(self, now: float, files: int) -> None:
        self._began_at, self._files = now, files

    def next_time(self, poll_interval: float) -> float:
        usual = _EAGER_READ_PAUSE if self._began_at < self._eager_until else _USUAL_READ_PAUSE
        shortest = min(max(usual, self._files / _FILES_PER_SECOND), poll_interval, _LONGEST_READ_PAUSE)
        relaxed = min(_LONGEST_READ_PAUSE, (self._began_at - self.news_at) * _PAUSE_PER_QUIET_SECOND)
        return self._began_at + max(shortest, relaxed, min(LONGEST_SECONDS, 2 * self.failures))
