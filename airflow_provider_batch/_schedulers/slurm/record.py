"""What Slurm says of one job, in its own words, whichever client asked."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from airflow_provider_batch._model.resources import Resources


@dataclass(frozen=True)
class Step:
    """The batch script, or one srun, as accounting has it. ``peak_memory`` is bytes."""

    state: str
    peak_memory: int | None = None


@dataclass(frozen=True)
class Record:
    """
    One row of the queue or of accounting. Times are epoch seconds; what a source does not know stays empty.

    :param job_id: ``227``, ``227_3``, or ``227_[4-9]`` for elements that have not been told apart yet
    :param raw_id: the number that an array element has to itself
    :param state: such as ``PENDING`` or ``CANCELLED by 1000``
    :param derived_exit: the worst ``code:signal`` among the job's steps, unless that is 0:0
    :param batch_host: the node that runs the script
    :param stdout: a file name pattern, unexpanded
    """

    job_id: str
    state: str
    raw_id: str = ""
    cluster: str = ""
    reason: str = ""
    exit_code: int | None = None
    signal: int | None = None
    derived_exit: str = ""
    restarts: int = 0
    submitted: float | None = None
    started: float | None = None
    ended: float | None = None
    elapsed: float | None = None
    cpu_time: float | None = None
    nodes: str = ""
    batch_host: str = ""
    requested: Resources = Resources()  # noqa: RUF009 (frozen)
    name: str = ""
    user: str = ""
    comment: str = ""
    submit_line: str = ""
    cwd: str = ""
    stdout: str = ""
    stderr: str = ""
    steps: list[Step] = field(default_factory=list)

    @property
    def state_name(self) -> str:
        return self.state.partition(" ")[0].rstrip("+")

    @property
    def may_lack_top_bit(self) -> bool:
        """sacct's table and pyslurm show exit code 137 as 9."""
        return self.state == "FAILED" and bool(self.nodes) and not self.signal and (self.exit_code or 0) < 128

    def with_exit_code(self, whole: int | None) -> Record:
        """A code that stays in doubt is not given: ``exit_codes`` could take it for a success."""
        if whole is not None:
            return replace(self, exit_code=whole)
        shown = self.exit_code or 0
        return replace(self, exit_code=None, reason=f"its exit code was {shown} or {shown + 128}")
