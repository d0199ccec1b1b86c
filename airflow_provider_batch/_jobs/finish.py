"""Checks the scheduler's word on finished jobs against their own files."""

from __future__ import annotations

import asyncio
import json
import math
import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._jobs.logs import TAIL_BYTES, last_lines
from airflow_provider_batch._model import exit_record, job_directory
from airflow_provider_batch._model.errors import BadResult, BatchError, Outage
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.outcome import Outcome, most_telling, sample_failures
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, JobStatus, State, Usage
from airflow_provider_batch._model.units import MIB, format_size
from airflow_provider_batch._model.wording import count_states, describe, describe_failure
from airflow_provider_batch._site.batcher import let_others_run
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.metrics import outcome_of
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.outputs import fetch_from
from airflow_provider_batch._transport.files import Slice

FILE_SYSTEM_PATIENCE = 120.0

# Results end up in Airflow's database.
MAX_RESULT_BYTES = 16 * MIB


async def finish(site: Site, handle: JobHandle, finished: Collection[JobStatus], rules: Rules, log: Log) -> Outcome:
    """The outcome of a submission whose jobs have all ended."""
    statuses, has_results = list(finished), False
    if handle.wrapped:
        statuses, has_results = await confirm(site, statuses, rules, log)
    for number, status in enumerate(() if rules.watch_only else statuses, 1):
        site.metrics.ended(outcome_of(status, rules), status.usage.queue_time)
        await let_others_run(number)
    worst = most_telling(statuses, rules)
    failed = [status for status in statuses if verdict_of(status, rules) in (Verdict.RETRY, Verdict.FAIL)]
    title = site.scheduler.title
    if failed:
        sample = [worst, *(status for status in sample_failures(failed) if status is not worst)]
        explained = await site.retry_outages(lambda: explain(site, sample), log)
        worst, stderr_tail = explained[0]
        message, failures = describe_failure(title, worst, stderr_tail), tuple(status for status, _ in explained)
    else:
        message, failures = describe(title, worst), ()
    if len(statuses) > 1:
        message = f"Of the {len(statuses)} jobs of {title} job {handle.job_id}: {count_states(statuses)}. {message}"
    return Outcome(worst, verdict_of(worst, rules), message, failures, has_results)


async def explain(site: Site, failed: Sequence[JobStatus]) -> list[tuple[JobStatus, str]]:
    """Each status as sharpened by the end of the job's stderr, and that end."""
    contents = await site.read([Slice(status.stderr or "", -TAIL_BYTES, TAIL_BYTES) for status in failed])
    tails = [last_lines(content) for content in contents]
    return [(site.scheduler.explain(status, tail), tail) for status, tail in zip(failed, tails, strict=True)]


def unconfirmed(status: JobStatus, disagreement: str) -> JobStatus:
    reason = f"the scheduler says that it ended normally, but after {FILE_SYSTEM_PATIENCE:g} s {disagreement}"
    return replace(status, state=State.FAILED, cause=Cause.UNKNOWN, reason=reason)


async def confirm(site: Site, statuses: list[JobStatus], rules: Rules, log: Log) -> tuple[list[JobStatus], bool]:
    """A success stands only when the exit record and the result agree with it. A shared file system may lag."""
    settled = {status.job_id: status for status in statuses}
    doubtful, has_results = statuses, False
    waited = 0.0
    while True:
        slices = [
            Slice(f"{status.directory}/{name}", 0, length)
            for status in doubtful
            for name, length in ((job_directory.EXIT_RECORD, exit_record.MAX_BYTES), (job_directory.RESULT, 0))
        ]
        contents = await site.retry_outages(lambda: site.read(slices), log)  # noqa: B023 (awaited at once)
        disagreements: dict[str, str] = {}
        for number, (status, found, result) in enumerate(zip(doubtful, contents[::2], contents[1::2], strict=True), 1):
            record = ExitRecord.parse(found.data) if found else None
            settled[status.job_id] = _sharpened(status, record) if record else status
            if verdict_of(settled[status.job_id], rules) is Verdict.SUCCESS:
                has_results |= bool(record and record.result_bytes)
                if disagreement := _disagreement(status, record, result.size if result else None):
                    disagreements[status.job_id] = disagreement
            await let_others_run(number, every=200)
        doubtful = [status for status in doubtful if status.job_id in disagreements]
        if not doubtful or waited >= FILE_SYSTEM_PATIENCE:
            settled |= {job: unconfirmed(settled[job], disagreement) for job, disagreement in disagreements.items()}
            return list(settled.values()), has_results
        if not waited:
            job, disagreement = next(iter(disagreements.items()))
            log.info("Job %s has ended, but %s. Waiting for the file system.", job, disagreement)
        # Only these pauses count: an outage says nothing about the file system.
        await asyncio.sleep(pause := min(5, max(0.5, waited / 2)))
        waited += pause


def _sharpened(status: JobStatus, record: ExitRecord) -> JobStatus:
    status = replace(status, usage=_usage(status, record))
    # A container's first process reports a signal as an exit code.
    if record.signal and (status.cause, status.exit_code) == (Cause.EXIT, 128 + record.signal):
        return replace(status, cause=Cause.SIGNAL, exit_code=None, signal=record.signal)
    return status


def _usage(status: JobStatus, record: ExitRecord) -> Usage:
    # Schedulers sample CPU time, and so report none for a short job.
    return replace(status.usage, cpu_time=status.usage.cpu_time or None).over(record.usage)


def _disagreement(status: JobStatus, record: ExitRecord | None, result_bytes: int | None) -> str | None:
    if record is None:
        return f"there is no exit record in {status.directory}"
    if record.exit_code != (status.exit_code or 0):
        return f"its exit record has exit code {record.exit_code} and signal {record.signal}"
    if (result_bytes or 0) != record.result_bytes:
        return f"its result has {result_bytes or 0} bytes where the job wrote {record.result_bytes}"
    return None


async def read_result(site: Site, handle: JobHandle, outcome: Outcome) -> Any:
    """The job's result, or for an array a list by index. Raises ``BadResult`` if one is not JSON or too large."""
    # Of an array that was resubmitted in part, the outcome knows only that part.
    if not outcome.has_results and not (handle.array and not replacements.is_of(handle, outcome.status)):
        return [None] * len(handle.members) if handle.array else None
    directories = await replacements.result_directories(site, handle, outcome.status)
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


async def fetch_outputs(
    site: Site, outputs: Mapping[str, str], handle: JobHandle, log: Log, status: JobStatus | None = None
) -> None:
    """``outputs`` has absolute destinations. Raises ``BadResult`` if one is missing or refused."""
    indexes = [str(index_of(member)) for member in handle.members] if handle.array else [""]
    root, jobs = str(handle.directory), {index: index for index in indexes}
    if outputs and status and not replacements.is_of(handle, status):  # it was resubmitted
        directories = [str(each) for each in await replacements.result_directories(site, handle, status)]
        root = posixpath.commonpath(directories)
        jobs = {index: each[len(root) + 1 :] for index, each in zip(indexes, directories, strict=False)}
    await fetch_from(site, outputs, root, jobs, log)


def bad_result(outcome: Outcome, error: BatchError) -> Outcome:
    """A job that ended well but left something unusable. Running it again would leave the same."""
    status = replace(outcome.status, state=State.FAILED, cause=Cause.UNKNOWN, reason=str(error))
    return Outcome(status, Verdict.FAIL, f"Job {status.job_id} ended normally, but its task fails. {error}")
