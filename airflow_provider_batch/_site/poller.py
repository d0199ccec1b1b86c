"""One status query and one file read at a time for all who wait on a connection."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, replace
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput, Outage, Unreadable
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._site.access import Access
from airflow_provider_batch._site.batcher import let_others_run, shared_task
from airflow_provider_batch._site.proxy import ProxyRenewer
from airflow_provider_batch._site.retry import LONGEST_SECONDS, jittered_delay
from airflow_provider_batch._site.tracker import Subscription, look

log = logging.getLogger(__name__)

_BYTES_PER_READ = 4 * MIB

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


class Poller:
    """Queries, file reads and proxy checks run apart, so that a frozen scheduler does not stop the logs."""

    def __init__(self, site: Access) -> None:
        self._site = site
        self._subscriptions: dict[Subscription, None] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._reschedule = asyncio.Event()
        self._queries, self._reads = QueryPace(), ReadPace()
        self._clock_offset = 0.0
        self._renewer = ProxyRenewer(site)

    @contextlib.contextmanager
    def subscribe(self, handle: JobHandle, news: asyncio.Event, *, records_suffice: bool) -> Iterator[Subscription]:
        """``records_suffice`` is for new jobs that may well end, by their exit records, before any query is needed."""
        subscription = Subscription(handle, news)
        self._subscriptions[subscription] = None
        if records_suffice:
            now = self._queries.news_at = time.monotonic()
            subscription.not_before = now + saving_pause(self._site.settings.poll_interval)
            self._reads.expect_quick_ends(now)
            self.reschedule()
        else:
            self.hurry()
        if not self._tasks:
            self._renewer.next_check = -math.inf
            self._tasks = [
                shared_task(self._repeat(self._query, self._next_query)),
                shared_task(self._repeat(self._read, self._next_read)),
                shared_task(self._repeat(lambda: self._renewer.tend(self._subscriptions), self._next_proxy_check)),
            ]
        try:
            yield subscription
        finally:
            del self._subscriptions[subscription]
            if not self._subscriptions:
                while self._tasks:
                    self._tasks.pop().cancel()

    def hurry(self, subscription: Subscription | None = None, *, gently: bool = False) -> None:
        """
        Something has happened, perhaps to this subscription's jobs: query as soon as ``poll_interval`` allows.

        :param gently: it is one of many such events, so a large query keeps its longer pause
        """
        if subscription:
            subscription.not_before = -math.inf
        now = self._reads.news_at = self._queries.news_at = time.monotonic()
        if not gently:
            self._queries.hurry(now)
        self.reschedule()

    def check_proxy_soon(self) -> None:
        self._renewer.hurry()
        self.reschedule()

    def reschedule(self) -> None:
        """A subscription's ``due`` has come forward."""
        self._reschedule.set()
        self._reschedule = asyncio.Event()

    async def _repeat(self, work: Callable[[], Coroutine[Any, Any, None]], next_time: Callable[[], float]) -> None:
        while asyncio.current_task() in self._tasks:
            if (pause := next_time() - time.monotonic()) <= 0:
                await work()
                continue
            rescheduled = self._reschedule
            alarm = asyncio.get_running_loop().call_later(pause, self.reschedule)
            try:
                await rescheduled.wait()
            finally:
                alarm.cancel()

    def _next_proxy_check(self) -> float:
        return self._renewer.next_check

    def _next_query(self) -> float:
        not_before = min((each.not_before for each in self._subscriptions), default=-math.inf)
        due = min((each.due for each in self._subscriptions), default=math.inf) - self._clock_offset
        return self._queries.next_time(self._site.settings.poll_interval, not_before, due)

    def _next_read(self) -> float:
        return self._reads.next_time(self._site.settings.poll_interval)

    async def _query(self) -> None:
        asked = [each for each in self._subscriptions if each.tracker.open and not each.refusal]
        outages = [type(each.tracker.outage) for each in asked]
        self._queries.begin(time.monotonic(), sum(len(each.tracker.open) for each in asked))
        try:
            await self._look(asked)
            self._queries.succeed()
        except Exception as error:
            if not isinstance(error, Outage):
                log.exception("A status query on %s failed unexpectedly", self._site.settings.conn_id)
            for each in asked:
                each.tracker.outage = error if isinstance(error, Outage) else Outage(f"Status query failed: {error!r}")
            self._queries.fail(time.monotonic(), self._site.settings.poll_interval)
            await self._site.reload_if_possible()
        for number, (each, outage) in enumerate(zip(asked, outages, strict=True), 1):
            tracker = each.tracker
            if tracker.changed or not (tracker.outage or tracker.is_certain):
                self._queries.news_at = self._reads.news_at = time.monotonic()
            if tracker.changed or each.now >= each.due or each.refusal or type(tracker.outage) is not outage:
                each.news.set()
            await let_others_run(number)
        self.reschedule()

    async def _look(self, asked: list[Subscription]) -> None:
        if not asked:
            return
        try:
            with self._site.metrics.polling():
                now = await look(self._site, [each.tracker for each in asked])
        except Outage:
            raise
        except InvalidInput as refusal:  # find whose fault it is, so that the others carry on
            if len(asked) == 1:
                asked[0].refusal = Unreadable(str(refusal))
            else:
                await self._look(asked[: len(asked) // 2])
                await self._look(asked[len(asked) // 2 :])
            return
        if any(each.tracker.outage for each in asked):  # the queue answered, and history did not
            self._site.metrics.poll_failed()
        self._clock_offset = now - time.monotonic()
        for each in asked:
            each.now = now

    async def _read(self) -> None:
        wanted = [(each, piece) for each in self._subscriptions for piece in each.expected.values()]
        share = max(4096, _BYTES_PER_READ // max(1, len(wanted)))
        self._reads.begin(time.monotonic(), len(wanted))
        try:
            found = await self._site.read([p if p.length <= share else replace(p, length=share) for _, p in wanted])
        except Exception:  # the status query reports the outage
            log.debug("Reading files on %s failed", self._site.settings.conn_id, exc_info=True)
            self._reads.failures += 1
            return
        self._reads.failures = woken = 0
        for (each, piece), content in zip(wanted, found, strict=True):
            is_news = content and (content.data or content.size < piece.start or not piece.length)
            if content and is_news and each.expected.get(piece.path) == piece:
                del each.expected[piece.path]
                each.arrived[piece.path] = content
                each.news.set()
                self._reads.news_at = time.monotonic()
                await let_others_run(woken := woken + 1, every=10)
