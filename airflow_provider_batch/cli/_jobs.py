"""``airflow batch jobs``, and the commands that act on jobs."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from airflow_provider_batch._admin import inventory
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.key import deployment_prefix
from airflow_provider_batch._model.outcome import most_telling
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._model.status import ActionResult, ResubmitResult
from airflow_provider_batch._model.units import format_duration
from airflow_provider_batch._model.wording import count_states
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site
from airflow_provider_batch.cli._terminal import command, note, owner_columns, print_rows
from airflow_provider_batch.hooks.batch import BatchHook, Job

_RESOURCES = ("memory", "cpus", "gpus", "ntasks", "ntasks_per_node", "walltime", "priority", "sites", "exclude_sites")


@command
def jobs(args: Namespace) -> bool:
    filters = _filters(args)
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


@command
def cancel(args: Namespace) -> bool:
    return _act(args, lambda hook, jobs: hook.cancel(jobs, reason="cancelled with airflow batch cancel"))


@command
def hold(args: Namespace) -> bool:
    return _act(args, lambda hook, jobs: hook.hold(jobs, reason="held with airflow batch hold"))


@command
def release(args: Namespace) -> bool:
    return _act(args, BatchHook.release)


@command
def renew_proxy(args: Namespace) -> bool:
    return _act(args, BatchHook.renew_proxy)


@command
def resubmit(args: Namespace) -> bool:
    changes: dict[str, Any] = {name: value for name in _RESOURCES if (value := getattr(args, name)) is not None}
    nodes = None if args.dag_nodes is None else [name.strip() for name in args.dag_nodes.split(",")]
    return _act(args, lambda hook, jobs: hook.resubmit(jobs, dag_nodes=nodes, **changes), failed=args.failed)


def _filters(args: Namespace) -> dict[str, str]:
    filters = {name: value for name in ("dag_id", "run_id", "task_id") if (value := getattr(args, name)) is not None}
    if blank := [name for name, value in filters.items() if not value]:  # an unset shell variable must not mean "all"
        raise InvalidInput(f"--{blank[0].replace('_', '-')} is empty.")
    return filters


def _act(
    args: Namespace, action: Callable[[BatchHook, Sequence[Job]], Sequence[ActionResult]], *, failed: bool = False
) -> bool:
    filters = _filters(args)
    if bool(args.job_ids) == bool(filters):
        raise InvalidInput("Name the jobs either by their ids, or with --dag-id and --run-id, and perhaps --task-id.")
    if failed and args.job_ids:
        raise InvalidInput("--failed goes with --dag-id and --run-id, not with ids.")
    hook = BatchHook(args.conn_id)
    jobs = list(dict.fromkeys(args.job_ids)) or hook.jobs(**filters, failed=failed)
    if not jobs:
        note("No job matches.")
    results = action(hook, jobs) if jobs else []
    print_rows([_row(result) for result in results], args.output)
    return all(result.ok for result in results)


def _row(result: ActionResult) -> dict[str, str]:
    row = {"job_id": result.job_id, "result": "ok" if result.ok else "failed", "detail": result.detail}
    if isinstance(result, ResubmitResult):
        row["job_id_now"] = result.handle["job_id"] if result.handle else ""
    return row
