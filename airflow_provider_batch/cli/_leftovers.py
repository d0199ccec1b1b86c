"""``airflow batch reap`` and ``clean``: what tasks have left in the queue and on the disk."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from datetime import timedelta

from airflow_provider_batch._admin import inventory
from airflow_provider_batch._admin.clean import Leftover, survey
from airflow_provider_batch._admin.reap import Orphan, find_orphans
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._airflow.database import Database
from airflow_provider_batch._jobs.stop import StopReason, stop
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.status import ActionResult
from airflow_provider_batch._model.units import format_duration, parse_duration
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site
from airflow_provider_batch.cli._terminal import Commentary, command, note, owner_columns, print_rows


@command
def reap(args: Namespace) -> bool:
    older_than = _age(args.older_than)

    async def work(site: Site) -> tuple[list[Orphan], list[ActionResult]]:
        orphans = await find_orphans(site, Database(), older_than, Commentary())
        doomed = [orphan.handle for orphan in orphans if args.cancel]
        return orphans, await stop(site, doomed, StopReason.REQUESTED, "reaped: no Airflow task wants it")

    orphans, results = run_on_site(args.conn_id, work)
    rows = [
        {
            "job_id": control.name_of(orphan.handle),
            **owner_columns(orphan.owner),
            "age": format_duration(orphan.age),
            "why": orphan.why,
        }
        for orphan in orphans
    ]
    for row, result in zip(rows, results, strict=False):
        row["result"] = "cancelled" if result.ok else f"not cancelled: {result.detail}"
    print_rows(rows, args.output)
    if orphans and not args.cancel:
        note("Nothing was cancelled. Add --cancel for that.")
    return all(result.ok for result in results)


@command
def clean(args: Namespace) -> bool:
    older_than = _age(args.older_than)

    async def work(site: Site) -> tuple[list[Leftover], dict[str, str]]:
        found = await survey(site, Database(), older_than)
        doomed = [each.directory for each in found if not (each.kept_because or args.dry_run)]
        return found, await inventory.remove(site, doomed)

    found, faults = run_on_site(args.conn_id, work)
    done = "would be removed" if args.dry_run else "removed"
    rows = [
        {
            "directory": each.directory,
            **owner_columns(each.owner),
            "age": format_duration(each.age),
            "result": f"not removed: {faults[each.directory]}" if each.directory in faults else done,
        }
        for each in found
        if not each.kept_because
    ]
    print_rows(rows, args.output)
    for why, count in Counter(each.kept_because for each in found if each.kept_because).items():
        note(f"Kept {count}: {why}")
    return not faults


def _age(text: str) -> timedelta:
    if text.strip().replace(".", "").isdigit():  # whoever writes 30 hardly means seconds
        raise InvalidInput(f"--older-than {text} has no unit. Write it like '{text}m' or '{text}d'.")
    return parse_duration(text, "--older-than")
