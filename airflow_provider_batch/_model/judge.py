"""How one job has ended, from the scheduler's word and the job's own files. Pure."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, JobStatus, State, Usage

GOOD = (Verdict.SUCCESS, Verdict.SKIP)


class FileSizes(NamedTuple):
    """Of ``$BATCH_RESULT`` and ``$BATCH_SPAWN``, in bytes."""

    result: int = 0
    spawn: int = 0


@dataclass(frozen=True)
class Judgement:
    """``is_early``: by the exit record alone. The scheduler's word, when it comes, may be one that ``overturns``."""

    status: JobStatus
    verdict: Verdict
    is_early: bool = False


@dataclass(frozen=True)
class NotYet:
    why: str


def judge(
    status: JobStatus,
    record: ExitRecord | None,
    files: FileSizes,
    rules: Rules,
    *,
    gave_up_after: float | None = None,
    early: bool = False,
) -> Judgement | NotYet:
    """
    For a job under our wrapper. The scheduler's word decides, and a good one needs files that agree with it.

    :param status: the scheduler's latest, which is its word once it is final
    :param gave_up_after: the seconds for which a lagging file system was waited on, once that is over
    :param early: a good exit record stands without the word, so that a tree's next level need not wait for it
    """
    has_word = status.state.is_final
    if record and early and is_good(record, rules) and not overturns(status):
        own = record.status(status.job_id)
        status = replace(status, state=own.state, cause=own.cause, exit_code=own.exit_code, signal=None, reason="")
    elif not has_word:
        return NotYet("the scheduler has not said that it has ended")
    status = _sharpened(status, record) if record else status
    verdict = verdict_of(status, rules)
    if verdict not in GOOD or not (disagreement := _disagreement(status, record, files, verdict)):
        return Judgement(status, verdict, is_early=not has_word)
    if gave_up_after is None or not has_word:
        return NotYet(disagreement)
    reason = f"the scheduler says that it ended normally, but after {gave_up_after:g} s {disagreement}"
    reason += ". Its files were deleted or changed, or need longer than the connection's file_wait to show up"
    return Judgement(failed_after_all(status, reason), Verdict.RETRY)


def is_good(record: ExitRecord, rules: Rules) -> bool:
    return verdict_of(record.status(""), rules) in GOOD


def overturns(word: JobStatus) -> bool:
    """A script can end well although one of its programs was killed for its memory."""
    return word.cause is Cause.OUT_OF_MEMORY


def failed_after_all(status: JobStatus, reason: str) -> JobStatus:
    return replace(status, state=State.FAILED, cause=Cause.UNKNOWN, reason=reason)


def sharpened_usage(reported: Usage, own: Usage) -> Usage:
    """Schedulers sample CPU time, and so report none for a short job."""
    return replace(reported, cpu_time=reported.cpu_time or None).over(own)


def _sharpened(status: JobStatus, record: ExitRecord) -> JobStatus:
    status = replace(status, usage=sharpened_usage(status.usage, record.usage))
    if record.out_of_time and status.cause is Cause.SIGNAL:
        return replace(status, cause=Cause.WALLTIME)
    # A container's first process reports a signal as an exit code.
    if record.signal and (status.cause, status.exit_code) == (Cause.EXIT, 128 + record.signal):
        return replace(status, cause=Cause.SIGNAL, exit_code=None, signal=record.signal)
    return status


def _disagreement(status: JobStatus, record: ExitRecord | None, files: FileSizes, verdict: Verdict) -> str | None:
    if record is None:
        return f"there is no exit record in {status.directory}"
    if record.exit_code != (status.exit_code or 0):
        return f"its exit record has exit code {record.exit_code} and signal {record.signal}"
    written = (record.result_bytes, record.spawn_bytes)
    for name, found, size in zip(("result", "$BATCH_SPAWN"), files, written, strict=True):
        if verdict is Verdict.SUCCESS and size and found != size:
            return f"its {name} has {found} bytes where the job wrote {size}"
    return None
