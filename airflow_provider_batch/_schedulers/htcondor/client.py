"""The few things that we ask of a schedd. The command-line tools and the Python bindings each provide them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._schedulers.htcondor.ads import Ad

# In place of a schedd's name: every schedd of the pool. None is the connection's own.
ANY_SCHEDD = "*"


class Action(Enum):
    REMOVE = "Remove"
    HOLD = "Hold"
    RELEASE = "Release"


@dataclass(frozen=True)
class Answer:
    """``now`` is the clock of the host that asked, for when no ad carries the schedd's."""

    now: float
    ads: Sequence[Ad]


def submit_timeout(rendered: Rendered) -> float:
    """Seconds. A schedd takes about one for a thousand jobs, and how many a user's file queues is unknown."""
    submission = rendered.submission
    return 60 + (submission.size or 1) / 100 if submission.spec.kind.is_wrapped else 300


def submit_cwd(rendered: Rendered) -> str:
    """What relative paths in the submit file start from."""
    submission = rendered.submission
    return submission.directory if submission.spec.kind.is_wrapped else submission.cwd


class Client(ABC):
    """Every call has a time limit, and raises ``Outage`` rather than answer with less than the schedd has."""

    @abstractmethod
    async def version(self) -> str:
        """Such as ``23.9.6``."""

    @abstractmethod
    async def setting(self, name: str) -> str | None:
        """A value from the schedd's configuration."""

    @abstractmethod
    async def has_machine(self, constraint: str) -> bool: ...

    @abstractmethod
    async def submit(self, rendered: Rendered) -> list[str]:
        """The id of every job. Raises as ``Scheduler.submit_held`` does."""

    @abstractmethod
    async def query(
        self,
        schedd: str | None,
        constraint: str,
        attributes: Sequence[str],
        *,
        factories: bool,
        only_mine: bool = False,
    ) -> Answer:
        """With ``factories``, their own ads too, read no later than those of the jobs."""

    @abstractmethod
    async def history(
        self, schedd: str | None, constraint: str, attributes: Sequence[str], *, limit: int, since: str | None
    ) -> Sequence[Ad]:
        """Newest first. The scan ends after ``limit`` matches, at the job ``since``, or at a bound of the client's."""

    @abstractmethod
    async def act(self, schedd: str | None, action: Action, ids: Sequence[str], reason: str) -> str | None:
        """Act on jobs, or on whole clusters. None if it took effect on all; else what the schedd said."""

    @abstractmethod
    async def edit(self, schedd: str | None, ids: Sequence[str], expressions: Mapping[str, str]) -> str | None:
        """Set attributes of jobs or clusters; one refusal may undo the rest. Answers as ``act`` does."""

    async def close(self) -> None:  # noqa: B027 (the tools hold nothing open)
        """Let go of what the client holds open."""
