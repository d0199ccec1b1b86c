"""Checks the scheduler's word on finished jobs against their own files."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace

from airflow_provider_batch._model import exit_record, job_directory
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.outcome import Outcome, most_telling, sample_setbacks
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, JobStatus, State, Usage
from airflow_provider_batch._model.wording import count_states, describe, describe_failure
from airflow_provider_batch._supervision.batcher import let_others_run
from airflow_provider_batch._supervision.log import Log
from airflow_provider_batch._supervision.log_following import TAIL_BYTES, last_lines
from airflow_provider_batch._supervision.metrics import Metrics, outcome_of
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._transport.files import Slice

FILE_SYSTEM_PATIENCE = 120.0


async def conclude(site: Site, handle: JobHandle, finished: Collection[JobStatus], rules: Rules, log: Log) -> Outcome:
    """The outcome of a submission whose jobs have all ended."""
    statuses, has_results = list(finished), False
    if handle.wrapped:
        statuses, has_results = await confirm(site, statuses, rules, log)
    for number, status in enumerate(() if rules.watch_only else statuses, 1):
        site.shared(Metrics).ended(outcome_of(status, rules), status.usage.queue_time)
        await let_others_run(number)
    worst = most_telling(statuses, rules)
    failed = [status for status in statuses if verdict_of(status, rules) in (Verdict.RETRY, Verdict.FAIL)]
    title = site.scheduler.title
    if failed:
        sample = [worst, *(status for status in sample_setbacks(failed) if status is not worst)]
        explained = await site.patiently(lambda: explain(site, sample), log)
        worst, stderr_tail = explained[0]
        message, setbacks = describe_failure(title, worst, stderr_tail), tuple(status for status, _ in explained)
    else:
        message, setbacks = describe(title, worst), ()
    if len(statuses) > 1:
        message = f"Of the {len(statuses)} jobs of {title} job {handle.job_id}: {count_states(statuses)}. {message}"
    return Outcome(worst, verdict_of(worst, rules), message, setbacks, has_results)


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
        contents = await site.patiently(lambda: site.read(slices), log)  # noqa: B023 (awaited at once)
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
