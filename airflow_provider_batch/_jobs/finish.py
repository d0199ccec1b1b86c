"""Reads what ended jobs have left, and has them judged."""

from __future__ import annotations

import asyncio
import itertools
import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from airflow_provider_batch._jobs import usage
from airflow_provider_batch._jobs.logs import TAIL_BYTES, last_lines
from airflow_provider_batch._jobs.presses import Press, note_in
from airflow_provider_batch._model import exit_record, job_directory
from airflow_provider_batch._model.errors import BatchError, TooNew
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.judge import GOOD, FileSizes, Judgement, NotYet, failed_after_all, judge
from airflow_provider_batch._model.outcome import Outcome, most_telling, sample_failures, total_usage
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, JobStatus
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._model.wording import count_states, describe, describe_failure
from airflow_provider_batch._site.batcher import let_others_run
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.files import Slice

_BYTES_PER_CALL = 4 * MIB
_NOTHING = FileSizes()
_DISK_IS_FULL = "the disk that holds its directory is full"


@dataclass(eq=False, slots=True)
class Ended:
    """
    A job to judge. ``status`` is final once it is the scheduler's word.

    :param waited: the seconds spent waiting for its files. An outage says nothing about those, and does not count.
    :param look_at: when to look again, on the monotonic clock
    :param waits_for: what was wrong at the last look
    """

    status: JobStatus
    record: ExitRecord | None = None
    waited: float = 0
    look_at: float = -math.inf
    waits_for: str = ""
    is_disk_full: bool = False


@dataclass(frozen=True, slots=True)
class Examined:
    """
    ``result`` and ``spawn`` are those files of a job that has succeeded, if they were asked for.

    :param has_files: False if a pilot has sent them along, and given their directory to the next item
    """

    ended: Ended
    judgement: Judgement
    result: bytes
    spawn: bytes
    has_files: bool = field(default=True, kw_only=True)


async def examine(
    site: Site, jobs: Sequence[Ended], rules: Rules, *, early: bool = False, read_up_to: FileSizes = _NOTHING
) -> list[Examined]:
    """
    Those of these wrapped jobs that can be judged now. Ask again for the others, each at its ``look_at``.

    :param read_up_to: a file that is larger than this is only measured
    """
    await _read_records(site, [each for each in jobs if each.status.state.is_final], rules)
    slices: list[Slice] = []
    budget = _BYTES_PER_CALL
    for each in jobs:
        slices += (own := _written_files(each, read_up_to))
        if (budget := budget - sum(piece.length for piece in own)) < 0:
            break
    contents, examined = await site.read(slices), []
    for number, (each, *found) in enumerate(zip(jobs, contents[::2], contents[1::2], strict=False), 1):
        sizes = FileSizes(*(content.size if content else 0 for content in found))
        gave_up_after = site.settings.file_wait if each.waited >= site.settings.file_wait else None
        answer = judge(each.status, each.record, sizes, rules, gave_up_after=gave_up_after, early=early)
        if isinstance(answer, NotYet):
            pause = min(5, max(0.5, each.waited / 2))
            each.waited, each.look_at, each.waits_for = each.waited + pause, time.monotonic() + pause, answer.why
        else:
            if each.is_disk_full and answer.verdict not in GOOD:
                reason = "; ".join(filter(None, (_DISK_IS_FULL, answer.status.reason)))
                answer = replace(answer, status=replace(answer.status, reason=reason))
            examined.append(Examined(each, answer, *(content.data if content else b"" for content in found)))
        await let_others_run(number, every=200)
    return examined


async def _read_records(site: Site, jobs: Sequence[Ended], rules: Rules) -> None:
    slices = [record_in(each.status.directory) for each in jobs]
    for number, (each, content) in enumerate(zip(jobs, await site.read(slices), strict=True), 1):
        try:
            each.record = ExitRecord.parse(content.data) if content else None
        except TooNew as error:
            if verdict_of(each.status, rules) in GOOD:
                each.status = failed_after_all(each.status, str(error))
        await let_others_run(number, every=200)
    exited = [each for each in jobs if each.status.cause in (None, Cause.EXIT, Cause.LAUNCH)]
    if speechless := [each for each in exited if each.record is None and not each.waited]:
        is_full = await files.is_full(site.transport, str(speechless[0].status.directory))
        for each in speechless:
            each.is_disk_full = is_full


def record_in(directory: str | None) -> Slice:
    return Slice(f"{directory}/{job_directory.EXIT_RECORD}", 0, exit_record.MAX_BYTES)


def _written_files(ended: Ended, read_up_to: FileSizes) -> list[Slice]:
    """A file that the job left empty is not looked at."""
    sizes = (ended.record.result_bytes, ended.record.spawn_bytes) if ended.record else _NOTHING
    return [
        Slice(f"{ended.status.directory}/{name}", 0, size if size <= most else 0) if size else Slice("")
        for name, size, most in zip((job_directory.RESULT, job_directory.SPAWN), sizes, read_up_to, strict=True)
    ]


async def examine_all(
    site: Site, finished: Collection[JobStatus], rules: Rules, log: Log, read_up_to: FileSizes = _NOTHING
) -> list[Examined]:
    """In the same order. It waits through outages, and for a file system that lags."""
    jobs = waiting = [Ended(status) for status in finished]
    done: dict[Ended, Examined] = {}
    for looks in itertools.count():
        look = partial(examine, site, waiting, rules, read_up_to=read_up_to)
        done |= {each.ended: each for each in await site.retry_outages(look, log)}
        if not (waiting := [each for each in waiting if each not in done]):
            break
        if not looks and waiting[0].waits_for:
            first = waiting[0]
            log.info("Job %s has ended, but %s. Waiting for the file system.", first.status.job_id, first.waits_for)
        await asyncio.sleep(waiting[0].look_at - time.monotonic())
    return [done[each] for each in jobs]


async def finish(site: Site, handle: JobHandle, finished: Collection[JobStatus], rules: Rules, log: Log) -> Outcome:
    """The outcome of a submission whose jobs have all ended."""
    statuses, has_results = list(finished), False
    if handle.wrapped:
        examined = await examine_all(site, statuses, rules, log)
        statuses = [each.judgement.status for each in examined]
        records = (each.ended.record for each in examined if each.judgement.verdict is Verdict.SUCCESS)
        has_results = any(record and record.result_bytes for record in records)
    for number, status in enumerate(() if rules.watch_only else statuses, 1):
        site.metrics.ended(status, verdict_of(status, rules))
        await let_others_run(number)
    used = [usage.Used(handle, each, None if rules.watch_only else verdict_of(each, rules)) for each in statuses]
    await usage.record(site, used, log)
    worst = most_telling(statuses, rules)
    failed = [status for status in statuses if verdict_of(status, rules) not in GOOD]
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
        worst = replace(worst, usage=replace(total_usage([each.usage for each in statuses]), node=worst.usage.node))
    return Outcome(worst, verdict_of(worst, rules), message, failures, has_results)


async def explain(site: Site, failed: Sequence[JobStatus]) -> list[tuple[JobStatus, str]]:
    """Each status as sharpened by the end of the job's stderr, and that end."""
    notes = [note_in(status.directory if status.cause is Cause.REMOVED else None) for status in failed]
    contents = await site.read([*(Slice(status.stderr or "", -TAIL_BYTES, TAIL_BYTES) for status in failed), *notes])
    tails, presses = map(last_lines, contents[: len(failed)]), map(Press.parse, contents[len(failed) :])
    failed = [press.applied_to(status) if press else status for status, press in zip(failed, presses, strict=True)]
    return [(site.scheduler.explain(status, tail), tail) for status, tail in zip(failed, tails, strict=True)]


def bad_result(outcome: Outcome, error: BatchError) -> Outcome:
    """A job that ended well but left something unusable. Running it again would leave the same."""
    status = failed_after_all(outcome.status, str(error))
    return Outcome(status, Verdict.FAIL, f"Job {status.job_id} ended normally, but its task fails. {error}")
