"""``airflow batch usage``: what the ended jobs have used."""

from __future__ import annotations

import time
from argparse import Namespace
from typing import Any

from airflow_provider_batch._admin import usage as record
from airflow_provider_batch._admin.usage_rows import rows
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.units import format_size
from airflow_provider_batch.cli._terminal import command, note, parse_age, print_rows

_FOR_PEOPLE = {
    "cpu_hours": "{:.2f}".format,
    "gpu_hours": "{:.2f}".format,
    "cpu_efficiency": "{:.0%}".format,
    "peak_memory": format_size,
    "requested_memory": format_size,
}


@command
def usage(args: Namespace) -> bool:
    since = time.time() - parse_age(args.since, "--since").total_seconds()
    if args.dag_id == "":  # an unset shell variable must not mean "all"
        raise InvalidInput("--dag-id is empty.")
    found = run_on_site(args.conn_id, lambda site: record.read(site, since))
    listed = rows((each for each in found.entries if args.dag_id in (None, each.heading.dag_id)), args.by)
    print_rows([_readable(row) for row in listed] if args.output == "table" else listed, args.output)
    for warning in found.warnings:
        note(warning)
    return True


def _readable(row: dict[str, Any]) -> dict[str, str]:
    return {name: "" if value is None else _FOR_PEOPLE.get(name, str)(value) for name, value in row.items()}
