"""Reading what jobs wrote to ``$BATCH_RESULT``."""

from __future__ import annotations

import json
import math
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import BadResult, Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.units import MIB, format_size
from airflow_provider_batch._supervision import successors
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._transport.files import Slice

# Results end up in Airflow's database.
MAX_RESULT_BYTES = 16 * MIB


async def read_result(site: Site, handle: JobHandle, outcome: Outcome) -> Any:
    """The job's result, or for an array a list by index. Raises ``BadResult`` if one is not JSON or too large."""
    # Of an array that was resubmitted in part, the outcome knows only that part.
    if not outcome.has_results and not (handle.array and not successors.is_of(handle, outcome.status)):
        return [None] * len(handle.members) if handle.array else None
    directories = await successors.result_directories(site, handle, outcome.status)
    paths = [f"{directory}/{job_directory.RESULT}" for directory in directories]
    sizes = [content.size if content else 0 for content in await site.read([Slice(path) for path in paths])]
    check_result_size(sum(sizes), f"The result of job {handle.job_id} in {handle.directory}")
    if outcome.has_results and not any(sizes):
        raise Outage(f"The result of job {handle.job_id} was seen in {handle.directory}, but is not visible now")
    contents = await site.read([Slice(path, 0, size) for path, size in zip(paths, sizes, strict=True)])
    results = [parse_result(each.data if each else b"", path) for each, path in zip(contents, paths, strict=True)]
    return results if handle.array else results[0]


def check_result_size(size: int, what: str, limit: int = MAX_RESULT_BYTES) -> None:
    if size > limit:
        raise BadResult(
            f"{what} has {format_size(size)}, and the limit is {format_size(limit)}. "
            "Write large data to a file, and return its path."
        )


def parse_result(data: bytes, path: str) -> Any:
    try:
        return parse_json(data) if data.strip() else None
    except (ValueError, RecursionError) as error:
        # No excerpt: a secret that it cuts short could not be hidden.
        raise BadResult(f"What the job wrote to $BATCH_RESULT ({path}) is not JSON: {error}.") from None


def parse_json(data: bytes) -> Any:
    return json.loads(data, parse_float=_finite, parse_constant=_finite)


def _finite(text: str) -> float:
    """Python reads 1e999 as infinity, which Airflow's database would then refuse."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
