"""``airflow batch jobs``."""

from __future__ import annotations

from argparse import Namespace
from datetime import timedelta
from typing import Any

from airflow_provider_batch._admin import inventory
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._model.key import deployment_prefix
from airflow_provider_batch._model.outcome import most_telling
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._model.units import format_duration
from airflow_provider_batch._model.wording import count_states
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site
from airflow_provider_batch.cli._terminal import command, filters_of, owner_columns, print_rows


@command
def jobs(args: Namespace) -> bool:
    filters = filters_of(args)
    rows = run_on_site(args.conn_id, _rows)
    print_rows([row for row in rows if filters.items() <= row.items()], args.output)
    return True


async def _rows(site: Site) -> list[dict[str, Any]]:
    handles = await site.scheduler.find(deployment_prefix(site.settings.deployment))
    if not handles:
        return []
    snapshot = await site.scheduler.query(handles)
    owners = await inventory.owners_of(site, handles)
    rows = []
    for handle, shown in zip(handles, snapshot.statuses, strict=True):
        if shown:
            status = most_telling(shown.values(), Rules())
            age = handle.submitted_at and timedelta(seconds=max(0, snapshot.now - handle.submitted_at))
            rows.append(
                {
                    "job_id": control.name_of(handle),
                    **owner_columns(owners.get(str(handle.key))),
                    "state": status.state,
                    "reason": status.reason,
                    "jobs": count_states(shown.values()),
                    "node": status.usage.node or "",
                    "age": format_duration(age) if isinstance(age, timedelta) else "",
                }
            )
    return rows
