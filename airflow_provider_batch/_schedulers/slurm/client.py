"""What each of the three ways to reach Slurm must provide."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum

from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._schedulers.slurm import directives
from airflow_provider_batch._schedulers.slurm.nodes import Node, can_spare
from airflow_provider_batch._schedulers.slurm.settings import SlurmSettings
from airflow_provider_batch._schedulers.slurm.states import Record
from airflow_provider_batch._schedulers.token import Token
from airflow_provider_batch._transport.base import DEFAULT_TIMEOUT, Transport

BRIEF_TIMEOUT = 5.0
OLDEST_RELEASE = "21.08"
# Slurm refuses ntasks_per_node to all but operators, and only after it has made the other changes.
UNEDITABLE = frozenset({"gpus", "ntasks_per_node"})

# Slurm's words on each job that an action failed for. An array's base id stands for all its elements.
Complaints = dict[str, str]


def timeout_for(targets: Collection[str]) -> float:
    """Seconds to allow an action. Each target is a request of its own."""
    return DEFAULT_TIMEOUT + len(targets) / 20


class Action(Enum):
    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    REQUEUE_HELD = "requeue"


@dataclass(frozen=True)
class SiteConfig:
    """
    :param min_job_age: the seconds for which the queue still shows a finished job; 0 if that is not known
    :param hides_jobs: users see only their own
    """

    max_array_size: int = 1001
    min_job_age: float = 0
    hides_jobs: bool = False


@dataclass(frozen=True)
class Receipt:
    job_id: str
    cluster: str | None
    submitted_at: float


@dataclass(frozen=True)
class Listing:
    now: float
    records: Sequence[Record]


class Client(ABC):
    """
    Carries requests to Slurm and its records back. Errors are those of the scheduler contract.

    ``cluster`` is None for the default one. A target is ``227``, ``227_3`` or ``227_[0-5,9]``.
    """

    def __init__(self, settings: SlurmSettings, transport: Transport) -> None:
        self.settings = settings
        self.transport = transport
        self.token = Token(settings, transport)

    @abstractmethod
    async def version(self) -> str: ...

    @abstractmethod
    async def config(self, cluster: str | None) -> SiteConfig: ...

    @abstractmethod
    async def nodes(self, cluster: str | None) -> Sequence[Node]: ...

    async def time_limits(self, cluster: str | None) -> Mapping[str, timedelta]:
        """Of the partitions that have one, as far as this client can tell."""
        return {}

    @abstractmethod
    def prepare(self, rendered: Rendered) -> Rendered:
        """Add the files that this client needs, or raise ``InvalidInput`` for what it cannot submit."""

    async def can_avoid_nodes(self, rendered: Rendered) -> bool:
        """Whether the job, rendered with its ``avoid_nodes`` excluded, is known to have somewhere left to run."""
        options = directives.parse(rendered.text).options
        return await asyncio.to_thread(can_spare, rendered.submission.avoid_nodes, options, await self.nodes(None))

    @abstractmethod
    async def submit_held(self, rendered: Rendered) -> Receipt:
        """The key must be part of the job's ``Command``. Of all that the queue shows, only that cannot be edited."""

    @abstractmethod
    async def own_jobs(self, cluster: str | None, key_prefix: str) -> Sequence[Record]:
        """At least those of our unfinished jobs whose key starts with ``key_prefix``."""

    @abstractmethod
    async def queue(self, cluster: str | None, wanted: Collection[str], foreign: Collection[str]) -> Listing:
        """
        At least the jobs in ``wanted``, where a base id stands for all its elements.

        :param foreign: the base ids among them that may be another user's
        """

    @abstractmethod
    async def accounting(self, cluster: str | None, job_ids: Collection[str], *, brief: bool) -> Sequence[Record]:
        """
        Every record with one of these ids; none on a site without accounting.

        :param brief: only usage is wanted, so give up soon, and spend nothing on exact exit codes
        """

    @abstractmethod
    async def act(self, cluster: str | None, action: Action, targets: Sequence[str]) -> Complaints: ...

    async def uneditable(self, cluster: str | None, resources: set[str]) -> set[str]:
        """Those of these names that ``update`` must not be given."""
        return resources & UNEDITABLE

    @abstractmethod
    async def update(
        self, cluster: str | None, targets: Sequence[str], options: Mapping[str, str | None]
    ) -> Complaints:
        """Change waiting jobs. ``options`` are named and written as for sbatch."""

    async def close(self) -> None:  # noqa: B027 (the commands hold nothing open)
        """Let go of helper processes and open connections."""
