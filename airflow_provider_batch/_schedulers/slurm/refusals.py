"""What Slurm's error messages mean for the caller. Pure."""

from __future__ import annotations

import re

from airflow_provider_batch._model.errors import AccessDenied, BatchError, Outage, QueueFull, SubmitRefused

_REJECTED = re.compile(
    r"authentication (error|failure)|Invalid authentication credential|Munge (en|de)code failed", re.IGNORECASE
)
_NOT_REACHED = re.compile(r"Unable to contact slurm controller \(connect failure\)|Controller is in standby mode", re.I)
_NO_ANSWER = re.compile(
    r"Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted|Unexpected message received"
    r"|Connection (refused|reset|timed out)|Communication \w+ failure|Message (send|receive) failure"
    r"|Transport endpoint|Insane message length|Unexpected missing socket|standby mode|Problem talking to the database"
    r"|Could not establish a configuration source|Unable to (process|establish) (configuration|control)",
    re.IGNORECASE,
)
_FULL = re.compile(
    r"(Max|Grp)Submit\w*Limit|MaxSubmitJob|job queue full|temporarily unable to accept job"
    r"|Resource temporarily unavailable|Unable to create job record",
    re.IGNORECASE,
)
_TRANSIENT = re.compile(
    r"Required partition not available|Required node not available|nodes are busy|try again|temporarily"
    r"|I/O error writing script|RPC rate limit|can't be reached now|submissions? (are |is )?disabled",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"Batch job submission failed|allocation failure|sbatch: (error|fatal|\w+ option|option)")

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


def outage(program: str, said: str) -> Outage | None:
    """The error to raise if the message says that Slurm could not be asked, or would not listen to us."""
    if _REJECTED.search(said):
        return AccessDenied(f"Slurm rejected the credential of {program}: {said}")
    return Outage(f"{program} got no answer from Slurm: {said}") if _NO_ANSWER.search(said) else None


def refusal(said: str) -> BatchError:
    """The meaning of a failed sbatch. Only a recognised refusal proves that there is no job."""
    if _NOT_REACHED.search(said):
        return SubmitRefused(said, permanent=False)
    if error := outage("sbatch", said):
        return error
    if _FULL.search(said):
        return QueueFull(said)
    if _TRANSIENT.search(said):
        return SubmitRefused(said, permanent=False)
    return SubmitRefused(said) if _REFUSED.search(said) else Outage(f"sbatch failed without saying why: {said}")


def numbered_outage(number: int, said: str) -> Outage | None:
    """As ``outage``, for the clients that give Slurm's error number."""
    if number in _REJECTED_NUMBERS or (number == _NO_DATABASE and "authentication" in said):
        return AccessDenied(f"Slurm rejected the credential: {said}")
    is_silence = 1000 <= number < 1900 or 5000 <= number < 6000 or number in (_STANDBY, _NO_DATABASE)
    return Outage(f"Slurm gave no answer: {said}") if is_silence else None


def numbered_refusal(number: int, said: str, *, has_jobs: bool) -> BatchError:
    """
    As ``refusal``, by number.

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
