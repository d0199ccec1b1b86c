"""Where a submission is recorded, so that it outlasts a crash. A tree has its own kind, on its journal."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Protocol

from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._jobs.notes import WatchNotes
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.attempt import Attempt
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._site.site import Site


@dataclass(frozen=True)
class Refusals:
    """
    What has gone wrong with one submission so far.

    :param texts: the site's answer to each failed submit or release
    :param since: when the wait for room in the queue began, in epoch seconds
    """

    texts: tuple[str, ...] = ()
    full_queue_waits: int = 0
    since: float | None = None


class Ledger(ABC):
    """
    Each call returns only when what it says is durable, together with the two attributes.

    :ivar may_have_copies: a submit has had no answer, so held jobs with its key may exist or yet appear
    """

    refusals = Refusals()
    may_have_copies = False

    @abstractmethod
    async def intend(self, key: str, directory: str) -> None:
        """Held jobs with this key may exist from now on."""

    @abstractmethod
    async def claim(self, handle: JobHandle) -> bool:
        """These are the jobs. False if another process was first."""

    @abstractmethod
    async def released(self, handle: JobHandle) -> None:
        """A later hold is not ours."""

    @abstractmethod
    async def refused(self) -> None:
        """The last submit or release did not work."""


class StateStore(Protocol):
    """Keeps a task's attempt through a crash."""

    async def load(self) -> Attempt | None: ...
    async def save(self, attempt: Attempt) -> None: ...


class MemoryStore:
    """For a caller with nowhere durable to write. If it dies before the release, its job stays held."""

    def __init__(self) -> None:
        self._attempt: Attempt | None = None

    async def load(self) -> Attempt | None:
        return self._attempt

    async def save(self, attempt: Attempt) -> None:
        self._attempt = attempt


class AttemptLedger(Ledger):
    """A task's own job, in its entry of the state store."""

    def __init__(self, site: Site, attempt: Attempt, store: StateStore) -> None:
        self._site, self._store, self.attempt = site, store, attempt
        self.refusals = Refusals(attempt.refusals, attempt.full_queue_waits, attempt.begun_at)
        self.may_have_copies = attempt.may_have_copies

    async def intend(self, key: str, directory: str) -> None:
        await self.save(directory=directory)

    async def claim(self, handle: JobHandle) -> bool:
        await self.save(handle=handle)
        await WatchNotes().save(self._site, handle)  # tells others that this is the job, and no copy
        return True

    async def released(self, handle: JobHandle) -> None:
        await self.save(released=True)

    async def refused(self) -> None:
        await self.save()

    async def save(self, **changes: Any) -> None:
        changes |= {"refusals": self.refusals.texts, "full_queue_waits": self.refusals.full_queue_waits}
        self.attempt = replace(self.attempt, may_have_copies=self.may_have_copies, **changes)
        await self._store.save(self.attempt)


class ReplacementLedger(Ledger):
    """A job that takes the place of a finished one, in the ``old`` job's directory."""

    def __init__(self, site: Site, old: JobHandle) -> None:
        self._site, self._old = site, old

    async def intend(self, key: str, directory: str) -> None:
        """No next try would look for held copies."""

    async def claim(self, handle: JobHandle) -> bool:
        await WatchNotes().save(self._site, handle)  # before a task can follow it, and write its own
        standing = await replacements.claim(self._site, self._old, handle)
        return bool(standing and standing.handle and standing.handle.key == handle.key)

    async def released(self, handle: JobHandle) -> None:
        await self._site.write({f"{self._old.directory}/{job_directory.REPLACEMENT_RELEASED}": b""})

    async def refused(self) -> None:
        """Its caller waits, and so remembers."""
