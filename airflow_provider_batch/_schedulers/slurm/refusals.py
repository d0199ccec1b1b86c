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
