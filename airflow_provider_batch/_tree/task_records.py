"""What Airflow knows of the tasks that own jobs and trees, for those who tidy up after them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.key import Owner


@dataclass(frozen=True)
class TaskRecord:
    """A task instance. ``job`` and ``tree`` are its state-store entries as stored, read after its state."""

    state: str | None
    is_finished: bool
    max_tries: int = 0
    job: Mapping[str, Any] | None = None
    tree: Mapping[str, Any] | None = None
    try_number: int = 0
    clear_number: int | None = None

    def coming_try(self, owner: Owner) -> Try:
        """The database does not have ``retries``. But only a clear leaves no state, and ``max_tries`` then tells."""
        retries = self.max_tries - self.try_number if self.state is None else None
        return Try(owner, self.try_number + 1, self.max_tries, retries, self.clear_number)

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
