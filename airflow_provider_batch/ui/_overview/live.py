"""What is in one connection's queue, whose it is, and what is stuck."""

from __future__ import annotations

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_provider_batch._airflow.database import Database
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, deployment_prefix
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._site.control import name_of
from airflow_provider_batch._site.site import Site
from airflow_provider_batch.links.batch import VIEW_ROUTE, task_instance_path
from airflow_provider_batch.ui._masking import Mask

_SUBMITTING_SECONDS = 30  # every job is held for a moment after it is submitted
_LONG_WAIT_SECONDS = 3600
_MOST_ROWS, _MOST_REASONS, _LONGEST_REASON = 200, 3, 500


@dataclass(frozen=True)
class Queued:
    """A submission's unfinished jobs. ``row`` is what the page shows of them."""

    key: str
    dag_id: str
    row: dict[str, Any]


class LiveJobs:
    """A key tells its owner only to who knows the names, so the database is asked, once for each."""

    def __init__(self) -> None:
        self._owners: dict[str, Owner | None] = {}

    async def look(self, site: Site) -> list[Queued]:
        deployment = site.settings.deployment
        handles = {str(each.key): each for each in await site.scheduler.find(deployment_prefix(deployment))}
        if new := handles.keys() - self._owners.keys():
            self._owners |= await asyncio.to_thread(Database().owners, deployment, new)
        self._owners = {key: self._owners.get(key) for key in handles}
        if not (owned := [(handles[key], owner) for key, owner in self._owners.items() if owner]):
            return []
        snapshot = await site.scheduler.query([handle for handle, _ in owned])

        def described() -> list[Queued]:
            live = ([each for each in shown.values() if not each.state.is_final] for shown in snapshot.statuses)
            return [queued(*whose, jobs, snapshot.now) for whose, jobs in zip(owned, live, strict=True) if jobs]

        return await asyncio.to_thread(described)


def queued(handle: JobHandle, owner: Owner, jobs: Collection[JobStatus], now: float) -> Queued:
    running = [each for each in jobs if each.state is State.RUNNING]
    waiting = defaultdict(list)
    for each in jobs:
        if each.state is not State.RUNNING:
            waiting[each.state, each.why].append(now - (each.since or each.submitted_at or now))
    age = max(0, now - min(each.submitted_at or handle.submitted_at or now for each in jobs))
    is_held = age > _SUBMITTING_SECONDS and any(state is State.HELD for state, _ in waiting)
    longest = max((max(waits) for waits in waiting.values()), default=0)
    telling = sorted(waiting, key=lambda why: (why[0] is not State.HELD, -len(waiting[why])))[:_MOST_REASONS]
    row = {
        "job_id": name_of(handle),
        **vars(owner),
        "link": f"{task_instance_path(**vars(owner))}/plugin/{VIEW_ROUTE}",
        "counts": Counter(str(each.state) for each in jobs),
        "cpus": sum(each.total_cpus for each in running),
        "gpus": sum(each.requested.gpus or 0 for each in running),
        "age": age,
        "is_stuck": is_held or (not running and longest > _LONG_WAIT_SECONDS),
        "reasons": [
            {"state": state, "count": len(waiting[state, reason]), "text": Mask()(reason)[:_LONGEST_REASON]}
            for state, reason in telling
        ],
    }
    return Queued(str(handle.key), owner.dag_id, row)


def summary(submissions: Sequence[Queued]) -> dict[str, Any]:
    """What is stuck comes first, and then what is oldest."""
    rows = sorted((each.row for each in submissions), key=lambda row: (not row["is_stuck"], -row["age"]))
    return {
        "counts": sum((row["counts"] for row in rows), Counter()),
        **{name: sum(row[name] for row in rows) for name in ("cpus", "gpus")},
        "stuck": sum(row["is_stuck"] for row in rows),
        "rows": rows[:_MOST_ROWS],
        "rows_left_out": max(0, len(rows) - _MOST_ROWS),
    }
