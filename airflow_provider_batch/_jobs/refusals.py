"""What follows when the site does not take a job: a wait, or giving up."""

from __future__ import annotations

import contextlib
import math
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TypeVar

from airflow_provider_batch._jobs.ledger import Ledger
from airflow_provider_batch._model.errors import AccessDenied, Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.text import storable
from airflow_provider_batch._model.units import format_duration
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.retry import jittered_delay, keep_trying
from airflow_provider_batch._site.site import Site

Answer = TypeVar("Answer")

_MAX_TEXT_LENGTH = 1500
_OUTAGE_SECONDS = 20
# Each submission of a tree has a directory of its own, which would make one cause look like many.
_OWN_DIRECTORY = re.compile(r"(/trees/[0-9a-f]+/jobs)/[0-9a-f]+")


class TryLater(Exception):
    """Nothing is wrong, but nothing can be done now. Everything needed to go on has been saved."""

    def __init__(self, seconds: float, why: str) -> None:
        super().__init__(why)
        self.seconds = seconds

    @classmethod
    def after(cls, outage: Outage) -> TryLater:
        return cls(jittered_delay(2, first=_OUTAGE_SECONDS), f"{outage.headline}. Jobs are left alone. {outage}")


async def waiting_here(call: Callable[[], Awaitable[Answer]], log: Log) -> Answer:
    """For a caller that cannot defer."""

    def pause(later: TryLater, _: int) -> float:
        log.warning("%s", later)
        return later.seconds

    return await keep_trying(call, TryLater, pause)


@contextlib.asynccontextmanager
async def counting_refusals(
    site: Site, ledger: Ledger, queue_timeout: timedelta | None = None, *, can_split: bool = False
) -> AsyncIterator[None]:
    """Around the calls that lead to a submission. The ledger keeps the count, so that limits outlast restarts."""
    try:
        yield
    except QueueFull as full:
        if can_split:
            await ledger.refused()
            raise
        raise await _after_full_queue(ledger, full, queue_timeout) from None
    except (SubmitRefused, Outage) as refusal:
        raise await after_refusal(site, ledger, refusal) from None


async def after_refusal(site: Site, ledger: Ledger, refusal: SubmitRefused | Outage) -> TryLater | SubmitRefused:
    earlier = ledger.refusals.texts[: len(site.settings.submit_retry_intervals)]
    text = storable(_OWN_DIRECTORY.sub(r"\1", str(refusal))[:_MAX_TEXT_LENGTH])
    ledger.refusals = replace(ledger.refusals, texts=(*earlier, text))
    await ledger.refused()
    return wait_or_give_up(site, refusal, ledger.refusals.texts)


def wait_or_give_up(site: Site, refusal: SubmitRefused | Outage, texts: Sequence[str]) -> TryLater | SubmitRefused:
    """``texts`` has one for each refusal so far, this one included."""
    intervals, count = site.settings.submit_retry_intervals, len(texts)
    is_permanent = isinstance(refusal, SubmitRefused) and refusal.permanent
    if count <= len(intervals) and not is_permanent and not isinstance(refusal, AccessDenied):
        return TryLater(intervals[count - 1].total_seconds(), f"Submit attempt {count} failed: {refusal}")
    numbers: dict[str, list[str]] = {}
    for number, text in enumerate(texts, 1):
        numbers.setdefault(text, []).append(str(number))
    lines = "".join(f"\n  attempt {', '.join(each)}: {text}" for text, each in numbers.items())
    causes = lines if len(numbers) > 1 else f" {texts[0]}"
    attempts = f" in {count} attempts" if count > 1 else ""
    return SubmitRefused(f"{site.scheduler.title} did not take the job{attempts}:{causes}", permanent=is_permanent)


async def _after_full_queue(ledger: Ledger, full: QueueFull, limit: timedelta | None) -> TryLater | SubmitRefused:
    since, waits = ledger.refusals.since or time.time(), ledger.refusals.full_queue_waits + 1
    ledger.refusals = replace(ledger.refusals, full_queue_waits=waits, since=since)
    await ledger.refused()
    left = math.inf if limit is None else since + limit.total_seconds() - time.time()
    if limit is not None and left <= 0:
        message = f"The queue was full for longer than the queue_timeout of {format_duration(limit)}: {full}"
        return SubmitRefused(message, permanent=False)
    return TryLater(min(left, jittered_delay(waits, first=10, longest=300)), f"The queue is full: {full}")
