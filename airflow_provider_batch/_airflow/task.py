"""The running task instance, in the core's words. Calls to Airflow block, so they run in a thread."""

from __future__ import annotations

import asyncio
import json
from typing import TYPE_CHECKING, Any

from airflow_provider_batch._airflow import compat
from airflow_provider_batch._airflow.compat import NEVER_EXPIRE
from airflow_provider_batch._model.attempt import STORE_KEY, Attempt, Try
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.secrets import written_forms
from airflow_provider_batch._model.status import JobStatus
from airflow_provider_batch._model.stored import encode

if TYPE_CHECKING:
    from airflow.sdk import Context

COUNTS_KEY = "batch_counts"
_JOB_FIELDS = ("job_id", "state", "cause", "exit_code", "reason", "native_state", "usage", "requested", "directory")


def owner_of(ti: Any) -> Owner:
    return Owner(ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)


def try_of(context: Context) -> Try:
    ti = context["ti"]
    return Try(owner_of(ti), ti.try_number, ti.max_tries, context["task"].retries or 0, context["dag_run"].clear_number)


async def load_entry(context: Context, key: str) -> Any:
    return await asyncio.to_thread(context["task_state_store"].get, key)


async def save_entry(context: Context, key: str, value: Any, *, may_expire: bool = False) -> None:
    """Airflow's entries expire after 30 days by default, and a job may take longer."""
    await asyncio.to_thread(context["task_state_store"].set, key, value, retention=None if may_expire else NEVER_EXPIRE)


async def count_in_this_try(context: Context, what: str) -> int:
    """Count one more mishap of a kind that has no job or journal to be noted in."""
    number, stored = context["ti"].try_number, await load_entry(context, COUNTS_KEY)
    is_ours = isinstance(stored, dict) and stored.get("try_number") == number
    counts = stored if is_ours else {"version": 1, "try_number": number}
    counts[what] = count = int(counts.get(what, 0)) + 1
    await save_entry(context, COUNTS_KEY, counts, may_expire=True)
    return count


class AttemptStore:
    """``known`` is the entry as this try left it when it deferred, which saves a call to Airflow."""

    def __init__(self, context: Context, known: Any = None) -> None:
        self._context, self._known = context, known

    async def load(self) -> Attempt | None:
        stored = self._known or await load_entry(self._context, STORE_KEY)
        return None if stored is None else Attempt.from_json(stored)

    async def save(self, attempt: Attempt) -> None:
        # With reuse or a checkpoint, a clear must find how the task had ended, however late it comes.
        may_expire = attempt.outcome is not None and attempt.work is None and attempt.checkpoints is None
        await save_entry(self._context, STORE_KEY, attempt.to_json(), may_expire=may_expire)


def job_summary(status: JobStatus) -> dict[str, Any]:
    """The value of the XCom ``job``."""
    fields = encode(status, complete=True)
    return {name: fields[name] for name in _JOB_FIELDS}


async def push_job(context: Context, status: JobStatus, **more: Any) -> None:
    await asyncio.to_thread(context["ti"].xcom_push, "job", job_summary(status) | more)


def secrets_in(*given: object) -> tuple[str, ...]:
    """Those that Airflow masks in this process, and that occur in the JSON values ``given``."""
    known = compat.masked_secrets()
    text = json.dumps(given) if known else ""
    return tuple(sorted(each for each in known if any(json.dumps(form)[1:-1] in text for form in written_forms(each))))
