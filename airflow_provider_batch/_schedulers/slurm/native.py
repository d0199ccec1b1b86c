"""What slurmrestd and pyslurm have in common: jobs as fields, numbers for jobs and errors, and no trial run. Pure."""

from __future__ import annotations

import re
import signal
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from airflow_provider_batch._model.errors import (
    AccessDenied,
    BatchError,
    InvalidInput,
    Outage,
    QueueFull,
    SubmitRefused,
)
from airflow_provider_batch._model.spec import Kind
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._schedulers.slurm import directives
from airflow_provider_batch._schedulers.slurm.directives import Options
from airflow_provider_batch._schedulers.slurm.notation import (
    base_id,
    escape_path,
    parse_memory,
    parse_time,
    unfold,
)
from airflow_provider_batch._schedulers.slurm.render import LOCALE
from airflow_provider_batch._schedulers.slurm.states import Record

# For each sbatch option that a client can express: its field and how to make that field's value, or several of both.
Fields = Mapping[str, tuple[str | tuple[str, ...], Callable[[str], Any]]]
SHARED_FIELDS: Fields = {
    **{name: (name, str) for name in ("account", "array", "comment", "licenses", "nodes", "qos", "wckey")},
    "constraint": ("constraints", str),
    "cpus-per-task": ("cpus_per_task", int),
    "error": ("standard_error", str),
    "job-name": ("name", str),
    "mail-user": ("mail_user", str),
    "mem": ("memory_per_node", parse_memory),
    "mem-per-cpu": ("memory_per_cpu", parse_memory),
    "output": ("standard_output", str),
    "tmp": ("temporary_disk_per_node", parse_memory),
}

# From slurm_errno.h.
NOT_REACHED = 1800
UNKNOWN_JOB = 2017
OVER_A_LIMIT = 2050
_STANDBY = 2027
_NO_DATABASE = 7000
_REJECTED_NUMBERS = (1007, 6000, 6001)
_FULL_NUMBERS = (11, 2007)  # EAGAIN; no room for the job's record
# Nodes busy; cannot write the script; node, partition not available; partition down; submissions disabled.
_TRANSIENT_NUMBERS = (2016, 2019, 2068, 2070, 2101, 2105)


class EndWarning(NamedTuple):
    """What ``--signal`` asks for. With 0 seconds, only a preemption sends it."""

    number: int
    seconds: int
    is_for_script: bool
    may_overlap_reservation: bool


def parse_signal(text: str) -> EndWarning:
    """From ``B:USR1@120``."""
    match = re.fullmatch(r"(?:(B|R|BR|RB):)?(?:(\d+)|(?:SIG)?(\w+))(?:@(\d+))?", text.upper(), re.ASCII)
    if not match:
        raise ValueError(text)
    flags, seconds = match[1] or "", int(match[4] or 60)
    number = int(match[2] or signal.Signals[f"SIG{match[3]}"])
    if not 1 <= number <= 64 or seconds >= 0xFFFE:  # that is Slurm's mark for no value
        raise ValueError(text)
    return EndWarning(number, seconds, "B" in flags, "R" in flags)


def refuse_named_cluster(cluster: str | None) -> None:
    if cluster:
        raise InvalidInput(f"Jobs on a named cluster, here {cluster!r}, need client=cli.")


def job_options(rendered: Rendered, client: str) -> Options:
    """The stub's options, less those that each client expresses in its own way."""
    if rendered.submission.spec.kind is Kind.SCRIPT:
        raise InvalidInput(f"script needs client=cli: with client={client}, Slurm ignores the #SBATCH lines.")
    options = directives.parse(rendered.text).options
    if options.pop("export") not in ("NONE", LOCALE):
        raise InvalidInput(f"The sbatch option --export needs client=cli. With client={client}, use env.")
    options.pop("hold", None)
    return {"chdir": rendered.submission.cwd, **options}


def translate(options: Mapping[str, str | None], fields: Fields, client: str) -> dict[str, Any]:
    translated: dict[str, Any] = {}
    for name, value in options.items():
        if name not in fields:
            raise InvalidInput(
                f"The sbatch option --{name} needs client=cli. client={client} takes: {', '.join(sorted(fields))}."
            )
        field, convert = fields[name]
        try:
            made = convert(value or "")
        except (KeyError, ValueError):
            raise InvalidInput(f"--{name}={value} is not a value that client={client} takes.") from None
        translated |= {field: made} if isinstance(field, str) else zip(field, made, strict=True)
    return translated


def minutes(text: str) -> int | None:
    limit = parse_time(text)
    return None if limit is None else int(limit.total_seconds()) // 60


def array_job_id(raw_id: int, array_id: int | None, index: int | None, waiting: str | None) -> str:
    """The id as squeue writes it. Accounting gives the waiting elements as a bit mask."""
    if waiting and waiting.startswith("0x"):
        waiting = ",".join(str(bit) for bit, digit in enumerate(reversed(f"{int(waiting, 16):b}")) if digit == "1")
    if waiting:
        return f"{array_id or raw_id}_[{waiting}]"
    return f"{array_id}_{index}" if array_id and index is not None else str(raw_id)


def as_pattern(expanded: str | None, job_id: str) -> str:
    """libslurm fills in a file name itself, but not the node, and wrongly for elements that still wait together."""
    if not expanded or "[" in job_id or re.search(r"%\d*[NnstJ]", expanded):
        return ""
    return escape_path(expanded)


def elements(targets: Sequence[str]) -> dict[str, set[str]]:
    """The targets that name only some elements of an array, by its base id."""
    chosen: dict[str, set[str]] = {}
    for target in targets:
        if not target.isdecimal():
            chosen.setdefault(base_id(target), set()).update(unfold(target))
    return chosen


def within(record: Record, chosen: Collection[str]) -> bool:
    return all(job_id in chosen for job_id in unfold(record.job_id))


def numbered_outage(number: int, said: str) -> Outage | None:
    """The error to raise if the number says that Slurm could not be asked, or would not listen to us."""
    if number in _REJECTED_NUMBERS or (number == _NO_DATABASE and "authentication" in said):
        return AccessDenied(f"Slurm rejected the credential: {said}")
    is_silence = 1000 <= number < 1900 or 5000 <= number < 6000 or number in (_STANDBY, _NO_DATABASE)
    return Outage(f"Slurm gave no answer: {said}") if is_silence else None


def numbered_refusal(number: int, said: str, *, has_jobs: bool) -> BatchError:
    """
    The meaning of a failed submission. Only a recognised refusal proves that there is no job.

    :param has_jobs: the user has unfinished jobs. One number covers a job that is too large and one too many.
    """
    if number in (NOT_REACHED, _STANDBY):
        return SubmitRefused(said, permanent=False)
    if error := numbered_outage(number, said):
        return error
    if number in _FULL_NUMBERS or (number == OVER_A_LIMIT and has_jobs):
        return QueueFull(said)
    if number in _TRANSIENT_NUMBERS:
        return SubmitRefused(said, permanent=False)
    # 2000 and up is the controller's verdict, and 9000 and up slurmrestd's on a request that it did not pass on.
    is_verdict = 2000 <= number < 3000 or 9000 <= number < 10000
    return SubmitRefused(said) if is_verdict else Outage(f"Slurm failed with error {number}: {said}")
