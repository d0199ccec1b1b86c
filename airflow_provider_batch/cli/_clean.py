"""``airflow batch clean``."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter

from airflow_provider_batch._admin import inventory
from airflow_provider_batch._admin.clean import Leftover, survey
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._model.units import format_duration
from airflow_provider_batch._site.site import Site
from airflow_provider_batch.cli._database import Database
from airflow_provider_batch.cli._terminal import command, note, owner_columns, parse_age, print_rows


@command
def clean(args: Namespace) -> bool:
    older_than = parse_age(args.older_than)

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
