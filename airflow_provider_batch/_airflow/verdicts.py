"""Our outcomes and errors as the exceptions that Airflow acts on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from airflow_provider_batch._model import errors
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._site.log import Log


# Each is caught under its usual name, and also tells Airflow not to retry.
class JobFailed(errors.JobFailed, AirflowFailException): ...


class JobCancelled(errors.JobCancelled, AirflowFailException): ...


class SubmitRefused(errors.SubmitRefused, AirflowFailException): ...


class InvalidInput(errors.InvalidInput, AirflowFailException): ...


def enact(outcome: Outcome, log: Log) -> None:
    """Return on success; otherwise skip the task, fail it, or fail it for good."""
    if outcome.verdict is Verdict.SUCCESS:
        log.info("%s%s", outcome.message, ", which exit_codes counts as success" if outcome.status.exit_code else "")
    elif outcome.verdict is Verdict.SKIP:
        raise AirflowSkipException(f"{outcome.message}, which exit_codes maps to skip")
    elif outcome.verdict is Verdict.RETRY:
        raise outcome.error_type(outcome.message, outcome.status)
    else:
        final_type = JobCancelled if outcome.error_type is errors.JobCancelled else JobFailed
        raise final_type(outcome.message, outcome.status)


def is_futile_to_retry(error: Exception) -> bool:
    if isinstance(error, errors.SubmitRefused):
        return error.permanent
    return isinstance(error, errors.InvalidInput) and not isinstance(error, errors.Unreadable)


@contextlib.contextmanager
def without_futile_retries() -> Iterator[None]:
    try:
        yield
    except errors.BatchError as error:
        if is_futile_to_retry(error):
            raise (SubmitRefused if isinstance(error, errors.SubmitRefused) else InvalidInput)(str(error)) from None
        raise
