"""The contract between the engine and a scheduler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, TypeVar

from airflow_provider_batch._model.dag import Resumption
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.options import options_for
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import ActionResult, JobStatus, State
from airflow_provider_batch._model.submission import Rendered, Submission
from airflow_provider_batch._transport.base import Transport

Statuses = Mapping[str, JobStatus]

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Snapshot:
    """The scheduler's clock, and for each handle that was asked about, its jobs by id."""

    now: float
    statuses: Sequence[Statuses]


class Workflows(ABC):
    """The scheduler's own runner of graphs of jobs, for a ``dag_file``. Each handle is that of one run."""

    title: ClassVar[str]

    @abstractmethod
    def log_of(self, handle: JobHandle) -> str:
        """The path of the runner's log."""

    @abstractmethod
    async def failed_nodes(self, handle: JobHandle) -> Mapping[str, str]:
        """The runner's reason for each."""

    @abstractmethod
    async def nodes(
        self, handle: JobHandle, read: Callable[[str], Awaitable[str]]
    ) -> Mapping[str, tuple[State, str] | None]:
        """How each node has ended, and why; None for one that has not. ``read`` is as for ``resume``."""

    @abstractmethod
    async def own_errors(self, handle: JobHandle) -> list[str]:
        """A few lines on failures that no job explains, such as a file that the runner cannot read."""

    @abstractmethod
    async def resume(
        self,
        handle: JobHandle,
        spec: JobSpec,
        nodes: Sequence[str] | None,
        resources: Resources,
        read: Callable[[str], Awaitable[str]],
    ) -> tuple[JobSpec, Resumption]:
        """
        What to submit so that ``nodes`` and their descendants run again, with ``resources``.

        :param nodes: None stands for those that failed. Any other that is not done runs too, as it was asked for.
        :param read: gives the text of a user's file on the submit host
        """


class Scheduler(ABC):
    """
    Speaks one scheduler's language. It keeps no memory of jobs and makes no decisions about them.

    - Every call has a time limit and never blocks the event loop. A call with no usable answer raises ``Outage``
      (``AccessDenied`` for a rejected credential), and never returns an empty answer in its place.
    - A handle selects the jobs in its ``members``; with none, all that its ``job_id`` names.
    - The number of calls to the site does not grow with the number of handles.

    Most schedulers need only ``CommandScheduler``, which is built on this.

    :cvar title: its name in messages, as in "Slurm job 227"
    :cvar enforces_walltime: it ends a job that is out of time. Otherwise we cancel that job.
    :cvar takes_proxy: its jobs can be given the connection's ``x509_proxy``
    :cvar runs_containers: it enters a job's ``container`` itself. Otherwise our wrapper does.
    :cvar forgets_unstarted: a job that is cancelled before it starts may never be in the history
    """

    title: ClassVar[str]
    enforces_walltime: ClassVar[bool]
    takes_proxy: ClassVar[bool] = False
    runs_containers: ClassVar[bool] = False
    forgets_unstarted: ClassVar[bool] = False

    def __init__(self, settings: Settings, transport: Transport) -> None:
        self.settings = settings
        self.transport = transport

    @property
    def history_lag(self) -> float:
        """The seconds for which a job that has left the queue may be missing from the history, and is not yet lost."""
        return 0

    @property
    def shares_files(self) -> bool:
        """Whether the nodes see ``work_dir``, as far as the connection tells."""
        return True

    @property
    def workflows(self) -> Workflows:
        """Only a scheduler that renders a ``dag_file`` has any."""
        raise InvalidInput(f"{self.title} runs no dag_file.")

    def options_of(self, spec: JobSpec) -> dict[str, Any]:
        """Those of its ``options`` that are for this scheduler. The spec of a ``Submission`` has no others."""
        return options_for(spec.options, self.settings.conn_type)

    def may_transfer(self, spec: JobSpec) -> bool:
        """Whether such a job's directory may be a copy on the node, which comes back only when the job has ended."""
        return False

    def narrowed(self, spec: JobSpec, script: str, indexes: Sequence[int]) -> JobSpec | str:
        """
        For a spec whose own script or options make an array: one that runs only these jobs of it, or why none can.

        :param script: the text of the user's file; empty for a command
        """
        return f"{self.title} can only queue them as a whole"

    @abstractmethod
    async def version(self) -> str:
        """
        Name and version, after checking that the scheduler answers the very commands that following a job takes.

        Raises ``InvalidInput`` for a release that is too old.
        """

    @abstractmethod
    def handle_for(self, job_id: str) -> JobHandle:
        """A handle for a bare id, such as someone else's job. Raises ``InvalidInput`` if it is malformed."""

    @abstractmethod
    async def max_array_size(self) -> int:
        """The largest ``Submission.size`` that this site takes."""

    @abstractmethod
    async def render(self, submission: Submission) -> Rendered:
        """
        Put a submission in this scheduler's words, or raise ``InvalidInput``.

        Argument beats options beats the user's file beats the connection's ``defaults``, and whichever wins is
        clamped to the connection's ``limits`` with a warning. A wrapped job runs ``bash DIRECTORY/.batch/run.sh``,
        followed by its index if it is part of an array; the wrapper deals with command, ``env``, ``setup`` and ``cwd``.
        Output is appended to ``stdout`` and ``stderr`` in the job's directory, unless the user says otherwise.
        """

    @abstractmethod
    async def submit_held(self, rendered: Rendered) -> JobHandle:
        """
        Queue the jobs held and tagged with the key, once, with no retry. The handle names every member.

        Each warning that the scheduler gives meanwhile goes to ``Submission.warn``.

        :raises SubmitRefused: no job was made; ``QueueFull`` if that is for lack of room
        :raises Outage: jobs may have been made, or may yet appear
        """

    @abstractmethod
    async def find(self, key_prefix: str) -> list[JobHandle]:
        """Our submissions with unfinished jobs whose key starts so, oldest first, with those jobs as members."""

    @abstractmethod
    async def query(self, handles: Sequence[JobHandle]) -> Snapshot:
        """
        What the queue says, finished jobs included while it shows them. Jobs that it does not show are left out.

        So is a job that has our id but not our key: ids get reused.
        """

    @abstractmethod
    async def history(self, handles: Sequence[JobHandle]) -> Sequence[Statuses]:
        """Final statuses of jobs that left the queue, for each handle. Empty on a site that keeps none."""

    @abstractmethod
    async def cancel(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        """
        One result per member, in order. A finished or unknown job counts as done.

        Here and in ``hold``, ``release`` and ``edit``, each handle names its members, and one bad job never spoils
        the rest. The caller has just seen those ids to be the jobs that it means.
        """

    @abstractmethod
    async def hold(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        """A job that is held already counts as done."""

    @abstractmethod
    async def release(self, handles: Sequence[JobHandle]) -> list[ActionResult]:
        """A job that is queued or running already counts as done."""

    @abstractmethod
    async def edit(self, handles: Sequence[JobHandle], resources: Resources) -> list[ActionResult]:
        """Change the request of waiting jobs, in the values that ``resources`` gives."""

    async def hand_over(self, handle: JobHandle) -> None:  # noqa: B027 (most have only one kind of hold)
        """In place of ``release`` for a recorded handle with ``user_hold``: leave only the holds of the user's."""

    async def why_unseen(self, handle: JobHandle) -> str | None:
        """For jobs that neither the queue nor history shows: the site's setting that may hide them, if there is one."""
        return None

    async def give_proxy(self, handles: Sequence[JobHandle], path: str, expires: float) -> list[ActionResult]:
        """Bring jobs that were submitted with the X.509 proxy in ``path`` up to date with it. One result per member."""
        refusal = f"{self.title} jobs have no proxy"
        return [ActionResult(member, False, refusal) for handle in handles for member in handle.members]

    def explain(self, status: JobStatus, stderr_tail: str) -> JobStatus:
        """Sharpen the cause of a failure with what the scheduler wrote into the job's stderr."""
        return status

    async def close(self) -> None:  # noqa: B027 (most hold nothing open)
        """Let go of helper processes and open connections."""


async def per_group(
    handles: Sequence[JobHandle],
    call: Callable[[str | None, Sequence[JobHandle]], Awaitable[Sequence[Answer]]],
    group_of: Callable[[JobHandle], str | None] = attrgetter("cluster"),
) -> list[Answer]:
    """``call`` gets a group and its handles, and answers for each. The answers are in the order of ``handles``."""
    positions = defaultdict(list)
    for position, handle in enumerate(handles):
        positions[group_of(handle)].append(position)
    answers: dict[int, Answer] = {}
    for group, own in positions.items():
        answers.update(zip(own, await call(group, [handles[position] for position in own]), strict=True))
    return [answers[position] for position in range(len(handles))]
