"""What we ask of a schedd, and what its errors mean. The command-line tools and the bindings each provide it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from airflow_provider_batch._model.errors import (
    AccessDenied,
    BatchError,
    MissingCommand,
    Outage,
    QueueFull,
    SubmitRefused,
)
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._schedulers.htcondor.ads import Ad

# In place of a schedd's name: every schedd of the pool. None is the connection's own.
ANY_SCHEDD = "*"

# The bindings give only the schedd's number for these two.
_FULL = re.compile(r"MAX_JOBS_SUBMITTED|MAX_JOBS_PER_OWNER|Schedd says -[23]\b")
_DENIED = re.compile(
    r"AUTHENTICATE:|SECMAN:2010|(failed|unable) to authenticate|authentication (failed|error)|\bkinit\b|"
    r"kerberos (ticket|credential)|store_cred|credential.producer|"
    r"(ticket|token|proxy|credentials?) (has |have )?expired",
    re.IGNORECASE,
)
_NEVER_REACHED = re.compile(
    r"can't find address|unable to locate|failed to connect|failed to create (new )?(cluster|proc)|CEDAR:6001",
    re.IGNORECASE,
)
# A commit that the schedd turns down is followed by its reason; one that ends the text was never answered.
_NO_REPLY = re.compile(
    r"timed out|connection (reset|closed)|broken pipe|errno.110|failed to commit job submission[^\n]*\s*\Z",
    re.IGNORECASE,
)
_LONGEST = 2000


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
        """Such as ``23.9.6``. Raises if a tool that we need is missing."""

    @abstractmethod
    async def setting(self, name: str) -> str | None:
        """A value from the schedd's configuration."""

    @abstractmethod
    async def machines(self, constraint: str, attributes: Sequence[str], *, limit: int) -> Sequence[Ad]:
        """The ads of the pool's slots. An attribute may be an expression."""

    async def has_machine(self, constraint: str) -> bool:
        return bool(await self.machines(constraint, ["Machine"], limit=1))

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


def failed_call(what: str, said: str, *, was_not_found: bool = False) -> Outage:
    if _DENIED.search(said):
        return AccessDenied(f"HTCondor rejected the credential of {what}; it may have expired: {said[-_LONGEST:]}")
    return (MissingCommand if was_not_found else Outage)(f"{what} failed: {said[:_LONGEST]}")


def failed_submit(what: str, said: str, *, is_verdict: bool, was_not_found: bool = False) -> BatchError:
    """:param is_verdict: HTCondor itself reported the error, as opposed to a crash or a site's wrapper"""
    message = f"{what} refused the job: {said[-_LONGEST:]}"
    if _FULL.search(said):
        return QueueFull(message if "MAX_JOBS" in said else f"{message} (MAX_JOBS_SUBMITTED or MAX_JOBS_PER_OWNER)")
    if _DENIED.search(said) or _NO_REPLY.search(said):
        return failed_call(what, said)
    if _NEVER_REACHED.search(said) and "MAX_JOBS_PER_SUBMISSION" not in said:
        return SubmitRefused(message, permanent=False)
    if was_not_found:
        return MissingCommand(message)
    return SubmitRefused(message) if is_verdict else failed_call(what, said)


def keeps_no_history(said: str) -> bool:
    return re.search(r"HISTORY (is not defined|undefined in remote)", said) is not None
