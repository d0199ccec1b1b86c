"""``airflow batch reap`` and ``clean``: what tasks have left in the queue and on the disk."""

from __future__ import annotations

from argparse import Namespace

from airflow_provider_batch._admin import clean as cleaning
from airflow_provider_batch._admin.reap import Orphan, find_orphans
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._airflow.database import Database
from airflow_provider_batch._jobs.stop import StopReason, stop
from airflow_provider_batch._model.status import ActionResult
from airflow_provider_batch._model.units import format_duration
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site
from airflow_provider_batch.cli._terminal import Commentary, command, note, owner_columns, parse_age, print_rows


@command
def reap(args: Namespace) -> bool:
    older_than = parse_age(args.older_than, "--older-than")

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
    older_than = parse_age(args.older_than, "--older-than")
    found, sweep = run_on_site(
        args.conn_id, lambda site: cleaning.clean(site, Database(), older_than, dry_run=args.dry_run)
    )
    done = "would be removed" if args.dry_run else "removed"
    rows = [
        {
            "directory": each.directory,
            **owner_columns(each.owner),
            "age": format_duration(each.age),
            "result": f"not removed: {each.fault}" if each.fault else done,
        }
        for each in found
        if not each.kept_because
    ]
    print_rows(rows, args.output)
    kept: dict[str, list[cleaning.Leftover]] = {}
    for each in found:
        if each.kept_because:
            kept.setdefault(each.kept_because, []).append(each)
    for why, group in kept.items():
        note(f"Kept {len(group)}: {why}" + "".join(f"\n  {each.directory}" for each in group if each.is_referred_to))
    if sweep.old:
        note(
            f"Old entries and notes of reuse {'to remove' if args.dry_run or sweep.faults else 'removed'}: {sweep.old}"
        )
    for fault in sweep.faults:
        note(f"Not all were removed in {fault}")
    return not (sweep.faults or any(each.fault for each in found))
