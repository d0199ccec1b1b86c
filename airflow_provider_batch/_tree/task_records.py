"""What Airflow knows of the tasks that own jobs and trees, for those who tidy up after them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from airflow_provider_batch._model.key import Owner


@dataclass(frozen=True)
class TaskRecord:
    """A task instance. ``job`` and ``tree`` are its state-store entries as stored, read after its state."""

    state: str | None
    is_finished: bool
    max_tries: int = 0
    job: Mapping[str, Any] | None = None
    tree: Mapping[str, Any] | None = None

    @property
    def waits_to_run(self) -> bool:
        return self.state in (None, "scheduled", "queued", "up_for_retry")


class TaskRecords(Protocol):
    def is_empty(self) -> bool:
        """No DAG is known, as in a database that was made by mistake."""

    def owners(self, deployment: str | None, keys: Collection[str]) -> dict[str, Owner]:
        """By key, for those whose run and task are known."""

    def task(self, owner: Owner) -> TaskRecord | None: ...

    def is_run_unfinished(self, owner: Owner) -> bool: ...
