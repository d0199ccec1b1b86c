"""
The hold under which jobs are submitted, made so that no policy expression lifts it or acts on it.

HTCondor's own hold of submission, code 15, is lifted by ``periodic_release`` and ``SYSTEM_PERIODIC_RELEASE``. A
person's, code 1, is not. So ours has that code, and is known by its reason.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._schedulers.htcondor import tags
from airflow_provider_batch._schedulers.htcondor.submit_file import Definitions, is_true

REASON = "submitted on hold until Airflow has recorded it"
# Edits that take our hold out of a job's counts, and that turn it into the one which ``hold = true`` gives.
UNCOUNTED = {"NumHolds": "undefined", "NumHoldsByReason": "[]"}
AS_USERS = {"HoldReasonCode": "15", "HoldReason": '"submitted on hold at user\'s request"'}

_IS_OURS = f'JobStatus =?= 5 && HoldReason =?= "{REASON}"'
# The expressions that end a held job: each attribute, and its submit command.
_ENDING = {"PeriodicRemove": "periodic_remove", "IsNoopJob": "noop_job"}
_HELD_SINCE = re.compile(r"\b(MY\.)?EnteredCurrentStatus\b", re.IGNORECASE)
_AFTER_RELEASE = re.compile(r"\b(LastHoldReason\w*|ReleaseReason)\b", re.IGNORECASE)


def is_ours(ad: Mapping[str, Any]) -> bool:
    return ad.get("JobStatus") == 5 and ad.get("HoldReason") == REASON


def commands(condition: str = "true") -> dict[str, str]:
    return {"MY.HoldReasonCode": "1", "MY.HoldReason": f'"{REASON}"', "hold": condition}


def around_policy(defined: Definitions) -> dict[str, str]:
    """What must stand before a ``queue`` statement for the job's own expressions to work as if we did not hold it."""
    if defined.spelling("my.jobstatus") or "hold" in defined.per_job:
        raise InvalidInput("A submit file cannot set JobStatus, or name a queue variable hold: jobs must start held.")
    lines = {}
    for attribute, command in _ENDING.items():
        if theirs := _expression(defined, attribute, command):
            lines[f"MY.{attribute}"] = f"({_IS_OURS}) ? false : ({theirs})"
    release = defined.values.get(
        defined.spelling("my.periodicrelease", "periodic_release", "periodicrelease") or "", ""
    )
    if _HELD_SINCE.search(release := defined.expand(release, keep_unknown=True)):
        lines[f"MY.{tags.RELEASES_ITSELF}"] = _HELD_SINCE.sub("0", release)
    if any(re.search(r"\bNumHolds", value, re.IGNORECASE) for value in defined.values.values()):
        lines[f"MY.{tags.COUNTS_HOLDS}"] = "true"
    return lines


def ending_unwatched(ending: Mapping[str, str], held_timeout: timedelta | None) -> dict[str, str]:
    """For a job that nobody may be watching, the schedd stands in for our policy. ``ending`` is ``around_policy``."""
    hopeless = "member(HoldReasonCode, {34, 46, 47}) && PeriodicRelease =!= true"  # for memory, or for time
    if held_timeout is not None:
        hopeless += f" || time() - EnteredCurrentStatus > {int(held_timeout.total_seconds())}"
    return {
        f"MY.{tags.UNWATCHED}": f"JobStatus =?= 5 && !({_IS_OURS}) && ({hopeless})",
        "MY.PeriodicRemove": f"{tags.UNWATCHED} || ({ending.get('MY.PeriodicRemove', 'false')})",
    }


def users_own(defined: Definitions) -> str:
    """An expression for whether the user asked to hold a job. That can differ from job to job."""
    asked = defined.get("hold")
    return f"({asked}) ? true : false" if "$" in asked else str(is_true(asked))


def warnings(defined: Definitions) -> list[str]:
    names = {name for value in defined.values.values() for name in _AFTER_RELEASE.findall(value)}
    return [
        f"{name} is set from the start, since the job is submitted held and then released" for name in sorted(names)
    ]


def _expression(defined: Definitions, attribute: str, command: str) -> str | None:
    """A reference to it, so that HTCondor expands it, and not we."""
    name = defined.spelling(f"my.{attribute.lower()}", command, attribute.lower())
    is_empty = not name or not ("$" in defined.values.get(name, "") or defined.get(name))
    return None if is_empty else f"$({name}:false)"
