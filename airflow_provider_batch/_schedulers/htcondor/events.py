"""
The event log that we give jobs with no exit record, for when history has rotated, or its scan does not reach them.

It is the second log that HTCondor keeps for DAGMan's nodes, so the user's own ``log`` stays as it is.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.key import token_of
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._schedulers.htcondor import ads, quoting
from airflow_provider_batch._schedulers.htcondor.ads import Ad

ATTRIBUTE = "DAGManNodesLog"
LONGEST = 128 * MIB  # an event takes about 1 KiB

_TERMINATED, _ABORTED = "005", "009"
_EVENT = re.compile(r"^(\d{3}) \((\d{1,10})\.(\d{1,10})\.\d+\) .*\n((?:[\t ].*\n|\n)*)\.\.\.$", re.MULTILINE | re.ASCII)
_ENDING = re.compile(r"\s*\(\d\) (?:Normal termination \(return value (\d+)|Abnormal termination \(signal (\d+))\)")


def path_of(directory: str | None, key: str | None) -> str:
    """An event names only the job's id, so the file's name vouches for the key."""
    return f"{directory}/{job_directory.OURS}/events.{token_of(key or ':')}"


def commands(submission: Submission) -> dict[str, str]:
    path = quoting.text(path_of(submission.directory, submission.key), "The job's directory")
    return {"dagman_log": path, "MY.DAGManNodesMask": f'"{int(_TERMINATED)},{int(_ABORTED)}"'}


def final_ads(text: str) -> Iterator[Ad]:
    """What each whole event says, oldest first, as the ad of a job that has left the queue would say it."""
    for event in _EVENT.finditer(text):
        job, details = {"ClusterId": int(event[2]), "ProcId": int(event[3])}, event[4]
        if event[1] == _ABORTED:
            yield {**job, "JobStatus": ads.REMOVED, "RemoveReason": details.strip().partition("\n")[0]}
        elif event[1] == _TERMINATED and (ending := _ENDING.match(details)):
            how = {"ExitCode": int(ending[1])} if ending[1] else {"ExitBySignal": True, "ExitSignal": int(ending[2])}
            yield {**job, "JobStatus": ads.COMPLETED, **how}
