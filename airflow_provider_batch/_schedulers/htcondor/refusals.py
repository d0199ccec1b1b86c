"""What HTCondor's error texts mean for the caller."""

from __future__ import annotations

import re

from airflow_provider_batch._model.errors import (
    AccessDenied,
    BatchError,
    MissingCommand,
    Outage,
    QueueFull,
    SubmitRefused,
)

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
