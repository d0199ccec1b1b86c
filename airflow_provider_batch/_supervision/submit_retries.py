"""How long to wait when the site does not take a job, and when to give up."""

from __future__ import annotations

from datetime import timedelta

from airflow_provider_batch._model.errors import Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.units import format_duration
from airflow_provider_batch._supervision.backoff import jittered_delay
from airflow_provider_batch._supervision.site import Site

_OUTAGE_SECONDS = 20


class Later(Exception):
    """Nothing is wrong, but nothing can be done now. Everything needed to go on has been saved."""

    def __init__(self, seconds: float, why: str) -> None:
        super().__init__(why)
        self.seconds = seconds

    @classmethod
    def after(cls, outage: Outage) -> Later:
        return cls(jittered_delay(2, first=_OUTAGE_SECONDS), f"The site does not answer. Jobs are left alone. {outage}")


def full_queue_delay(waits: int) -> float:
    return jittered_delay(waits, first=10, longest=300)


def full_for_too_long(limit: timedelta, full: QueueFull) -> SubmitRefused:
    message = f"The queue was full for longer than the queue_timeout of {format_duration(limit)}: {full}"
    return SubmitRefused(message, permanent=False)


def give_up_or_wait(site: Site, refusals: tuple[str, ...]) -> float:
    """Seconds until the next submit after these transient refusals. Raises when the intervals are used up."""
    intervals = site.settings.submit_retry_intervals
    if len(refusals) <= len(intervals):
        return intervals[len(refusals) - 1].total_seconds()
    raise refused(site, refusals, permanent=False)


def refused(site: Site, refusals: tuple[str, ...], *, permanent: bool) -> SubmitRefused:
    title = site.scheduler.title
    if len(refusals) == 1:
        return SubmitRefused(f"{title} did not take the job: {refusals[0]}", permanent=permanent)
    lines = "".join(f"\n  attempt {number}: {text}" for number, text in enumerate(refusals, 1))
    return SubmitRefused(f"{title} did not take the job in {len(refusals)} attempts:{lines}", permanent=permanent)
