"""``airflow batch cancel``, ``hold``, ``release``, ``resubmit`` and ``renew-proxy``."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.status import ActionResult, ResubmitResult
from airflow_provider_batch.cli._terminal import command, filters_of, note, print_rows
from airflow_provider_batch.hooks.batch import BatchHook, Job

_RESOURCES = ("memory", "cpus", "walltime", "priority", "sites", "exclude_sites")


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


def _act(
    args: Namespace, action: Callable[[BatchHook, Sequence[Job]], Sequence[ActionResult]], *, failed: bool = False
) -> bool:
    filters = filters_of(args)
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
