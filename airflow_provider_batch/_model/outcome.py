"""How a whole submission ended, and what its next attempt should do differently."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import timedelta

from airflow_provider_batch._model.errors import JobCancelled, JobError, JobFailed, JobLost
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.secrets import Secrets
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import Cause, Hold, JobStatus, State, Usage
from airflow_provider_batch._model.units import MIB

_TELLING = [State.SUCCEEDED, State.CANCELLED, State.LOST, State.FAILED, State.QUEUED, State.RUNNING, State.HELD]
_MAX_FAILURES = 20


@dataclass(frozen=True)
class Outcome:
    """
    :param status: of the job that fared worst
    :param failures: a sample of the failed jobs that covers each cause and node
    :param has_results: some job wrote to ``$BATCH_RESULT``
    """

    status: JobStatus
    verdict: Verdict
    message: str
    failures: tuple[JobStatus, ...] = ()
    has_results: bool = False

    @property
    def error_type(self) -> type[JobError]:
        return {State.CANCELLED: JobCancelled, State.LOST: JobLost}.get(self.status.state, JobFailed)

    def without(self, secrets: Secrets) -> Outcome:
        """Its words quote the job's stderr, and end up in Airflow's database."""
        status, *failures = (replace(each, reason=secrets.hide(each.reason)) for each in (self.status, *self.failures))
        return replace(self, status=status, message=secrets.hide(self.message), failures=tuple(failures))


def most_telling(statuses: Collection[JobStatus], rules: Rules) -> JobStatus:
    """The one job that stands for a submission: an unfinished one while there is any, else the worst."""

    def weight(status: JobStatus) -> tuple[int, int]:
        verdict = list(Verdict).index(verdict_of(status, rules)) if status.state.is_final else len(Verdict)
        return verdict, _TELLING.index(status.state)

    return max(statuses, key=weight)


def sample_failures(failed: Iterable[JobStatus]) -> tuple[JobStatus, ...]:
    distinct = {(each.cause, each.hold, each.cause is Cause.NODE_FAILURE and each.usage.node): each for each in failed}
    return tuple(distinct.values())[:_MAX_FAILURES]


def failed_nodes(failures: Iterable[JobStatus]) -> tuple[str, ...]:
    return tuple(each.usage.node for each in failures if each.cause is Cause.NODE_FAILURE and each.usage.node)


def escalated(spec: JobSpec, failures: Iterable[JobStatus]) -> Resources:
    """New amounts for the resources that ran out and have a factor in ``spec.escalate``; None for all others."""
    raised = Resources()
    for status in failures:
        name, used = _exhausted(status)
        if name not in spec.escalate:
            continue
        # The scheduler knows best what the job had: it rounds requests up, and fills in the site's defaults.
        had = [amount for amount in (getattr(status.requested, name), getattr(spec.resources, name)) if amount]
        if base := max(had, default=used):
            amount = base * spec.escalate[name]
            raised = replace(raised, **{name: amount if isinstance(amount, timedelta) else math.ceil(amount)})  # type: ignore[arg-type]
    return raised


def _exhausted(status: JobStatus) -> tuple[str, timedelta | float | None]:
    if status.cause is Cause.OUT_OF_MEMORY:
        return "memory", (status.usage.peak_memory or 0) / MIB
    if status.cause is Cause.WALLTIME:
        return "walltime", status.usage.wall_time
    return "disk" if status.hold is Hold.DISK else "", None


def total_usage(usages: Collection[Usage]) -> Usage:
    """Times are summed, and memory is that of the largest job."""

    def total(name: str) -> timedelta | None:
        times = [time for each in usages if (time := getattr(each, name)) is not None]
        return sum(times, timedelta()) if times else None

    peak = max((each.peak_memory or 0 for each in usages), default=0)
    return Usage(total("cpu_time"), peak or None, total("wall_time"), total("queue_time"))
