"""What a job that has succeeded hands over: its result, its products and its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._jobs.finish import record_in
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import NotThere
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.products import Output
from airflow_provider_batch._model.references import anchored
from airflow_provider_batch._model.result import check_result_size, parse_result
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.outputs import fetch_from
from airflow_provider_batch._staging.products import collect
from airflow_provider_batch._staging.publishing import publish
from airflow_provider_batch._transport.files import Slice


async def outputs_of(
    site: Site, spec: JobSpec | None, owner: Owner, handle: JobHandle, outcome: Outcome, log: Log
) -> list[Output]:
    """One for each job. Raises ``BadResult`` if something is unusable, or gone."""
    indexes = [str(handle.index_of(member)) for member in handle.members] if handle.array else [""]
    is_replaced = not replacements.is_of(handle, outcome.status)

    async def read() -> list[Output]:
        directories = [str(each) for each in await replacements.result_directories(site, handle, outcome.status)]
        directories = directories if handle.array else directories[:1] or [str(handle.directory)]
        # Of an array that was resubmitted in part, the outcome knows only that part.
        has_results = outcome.has_results or (handle.array and is_replaced)
        results = await _results(site, handle, directories) if has_results else [None] * len(directories)
        return [
            Output(index, directory, anchored(result, directory, site.settings.conn_id, spec and spec.references))
            for index, directory, result in zip(indexes, directories, results, strict=True)
        ]

    outputs = await site.await_files(read, log)
    return await collect(site, spec, owner, outputs, log) if spec else outputs


async def _results(site: Site, handle: JobHandle, directories: Sequence[str]) -> list[Any]:
    found = await site.read([record_in(directory) for directory in directories])
    records = [ExitRecord.parse(content.data) if content else None for content in found]
    sizes = [record.result_bytes if record else 0 for record in records]
    check_result_size(sum(sizes), f"The result of job {handle.job_id} in {handle.directory}")
    slices = [Slice(f"{each}/{job_directory.RESULT}", 0, size) for each, size in zip(directories, sizes, strict=True)]
    data = [content.data if content else b"" for content in await site.read(slices)]
    for piece, record, each in zip(slices, records, data, strict=True):
        if record is None or len(each) != piece.length:
            raise NotThere(f"{piece.path} was whole when its job ended, but it or its record is gone or cut short.")
    return [parse_result(each, piece.path) for piece, each in zip(slices, data, strict=True)]


async def hand_over(
    site: Site,
    destinations: Mapping[str, str],
    published: str | None,
    owner: Owner,
    outputs: Sequence[Output],
    log: Log,
) -> None:
    """Fetch ``outputs``, and publish. Raises ``BadResult`` if a file is missing or refused."""
    if destinations:
        await fetch_from(site, destinations, {each.index: each.directory for each in outputs}, log)
    if published:
        await publish(site, published, owner, outputs, log)
