"""What slurmrestd and pyslurm have in common: they take a job as fields, and name jobs by number. Pure."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.spec import Kind
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._schedulers.slurm import directives
from airflow_provider_batch._schedulers.slurm.notation import base_id, escape_path, parse_time, unfold
from airflow_provider_batch._schedulers.slurm.options import Options
from airflow_provider_batch._schedulers.slurm.record import Record

# For each sbatch option that a client can express: its field, and how to make that field's value.
Fields = Mapping[str, tuple[str, Callable[[str], Any]]]


def refuse_named_cluster(cluster: str | None) -> None:
    if cluster:
        raise InvalidInput(f"Jobs on a named cluster, here {cluster!r}, need client=cli.")


def job_options(rendered: Rendered, client: str) -> Options:
    """The stub's options, less those that each client expresses in its own way."""
    if rendered.submission.spec.kind is Kind.SCRIPT:
        raise InvalidInput(f"script needs client=cli: with client={client}, Slurm ignores the #SBATCH lines.")
    options = directives.parse(rendered.text).options
    if options.pop("export") != "NONE":
        raise InvalidInput(f"The sbatch option --export needs client=cli. With client={client}, use env.")
    options.pop("hold", None)
    return {"chdir": rendered.submission.cwd, **options}


def translate(options: Mapping[str, str | None], fields: Fields, client: str) -> dict[str, Any]:
    translated = {}
    for name, value in options.items():
        if name not in fields:
            raise InvalidInput(
                f"The sbatch option --{name} needs client=cli. client={client} takes: {', '.join(sorted(fields))}."
            )
        field, convert = fields[name]
        try:
            translated[field] = convert(value or "")
        except (KeyError, ValueError):
            raise InvalidInput(f"--{name}={value} is not a value that client={client} takes.") from None
    return translated


def minutes(text: str) -> int | None:
    limit = parse_time(text)
    return None if limit is None else int(limit.total_seconds()) // 60


def array_job_id(raw_id: int, array_id: int | None, index: int | None, waiting: str | None) -> str:
    """The id as squeue writes it. Accounting gives the waiting elements as a bit mask."""
    if waiting and waiting.startswith("0x"):
        waiting = ",".join(str(bit) for bit, digit in enumerate(reversed(f"{int(waiting, 16):b}")) if digit == "1")
    if waiting:
        return f"{array_id or raw_id}_[{waiting}]"
    return f"{array_id}_{index}" if array_id and index is not None else str(raw_id)


def as_pattern(expanded: str | None, job_id: str) -> str:
    """libslurm fills in a file name itself, but not the node, and wrongly for elements that still wait together."""
    if not expanded or "[" in job_id or re.search(r"%\d*[NnstJ]", expanded):
        return ""
    return escape_path(expanded)


def elements(targets: Sequence[str]) -> dict[str, set[str]]:
    """The targets that name only some elements of an array, by its base id."""
    chosen: dict[str, set[str]] = {}
    for target in targets:
        if not target.isdecimal():
            chosen.setdefault(base_id(target), set()).update(unfold(target))
    return chosen


def within(record: Record, chosen: Collection[str]) -> bool:
    return all(job_id in chosen for job_id in unfold(record.job_id))
