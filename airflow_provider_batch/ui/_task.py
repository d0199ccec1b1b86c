"""What Airflow itself has recorded of a task instance. These calls block."""

from __future__ import annotations

import ast
import contextlib
import json
from dataclasses import dataclass, field
from typing import Any

from airflow_provider_batch._airflow.database import Database
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch.ui._jobs import UNDER_WAY

_ENDED = ("success", "failed", "skipped", "upstream_failed", "removed")
_GOOD = ("succeeded", "skipped")


@dataclass(frozen=True)
class Task:
    """``job`` is its XCom of that name. Whoever may edit the DAG can write that, so it is shown and never followed."""

    state: str | None = None
    try_number: int = 0
    job: dict[str, Any] = field(default_factory=dict)

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def has_failed(self) -> bool:
        return self.state in ("failed", "up_for_retry")

    def without_a_job(self) -> str:
        if self.has_failed:
            return "The task failed before it had submitted a job."
        return "This task instance has no batch job." if self.has_ended else "No job has been submitted yet."

    def against(self, state: str, thing: str = "job") -> str:
        """Why the task's state is not what that of its job would lead one to expect. Mostly it is."""
        if self.has_failed and state in _GOOD:
            return f"The task has failed, although its {thing} succeeded."
        if self.has_ended and state in UNDER_WAY:
            return f"The task has ended as {self.state}, and no longer waits for this {thing}."
        if self.state == "success" and state not in (*_GOOD, "ended"):
            return f"The task counts as a success, and this {thing} does not. It was marked so, or resubmitted later."
        return ""


def task_of(owner: Owner) -> Task:
    job = _xcom(owner, "job")
    return Task(*Database().state_and_try(owner), job if isinstance(job, dict) else {})


def watched_by(owner: Owner) -> tuple[str, list[Any]] | None:
    """A sensor's connection and jobs, as its own worker has rendered them."""
    fields = Database().rendered_fields(owner)
    if not (fields.get("job_ids") and isinstance(fields.get("conn_id"), str)):
        return None
    return fields["conn_id"], fields["job_ids"] if isinstance(fields["job_ids"], list) else [fields["job_ids"]]


def ends_seen_by(owner: Owner) -> list[dict[str, Any]]:
    """What a sensor has returned of its jobs."""
    value = _xcom(owner, "return_value")
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def strings_in_dag_file(owner: Owner) -> frozenset[str]:
    """Of the version that the task instance runs."""
    try:
        nodes = ast.walk(ast.parse(Database().dag_source(owner)))
    except SyntaxError:  # the DAG processor may have a newer Python
        return frozenset()
    return frozenset(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))


def audit(owner: Owner, user: str, details: dict[str, Any]) -> None:
    Database().add_to_audit_log("batch_job_action", owner, user, details)


def _xcom(owner: Owner, key: str) -> Any:
    value = Database().xcom(owner, key)
    with contextlib.suppress(TypeError, ValueError):  # Airflow stores some as JSON text
        return json.loads(value)
    return value
