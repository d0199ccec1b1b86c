"""What a job's ad says, as a ``JobStatus``."""

from __future__ import annotations

import errno
import functools
import posixpath
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from airflow_provider_batch._model.policy import HOPELESS_HOLDS
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import NO_USAGE, Cause, Hold, JobStatus, State, Usage
from airflow_provider_batch._schedulers.htcondor import holding, requests, tags

# Evaluated attributes. Those that are undefined are left out.
Ad = Mapping[str, Any]

IDLE, REMOVED, COMPLETED, HELD = 1, 3, 4, 5
_ON_A_MACHINE = (2, 6, 7)
_MATCHED_UNIVERSES = (5, 10, 11, 13)  # vanilla with its containers, java, parallel, vm
PROMPT_MATCH_SECONDS = 10
_NAMES = {1: "Idle", 2: "Running", 3: "Removed", 4: "Completed", 5: "Held", 6: "TransferringOutput", 7: "Suspended"}

IDENTITY = ("ClusterId", "ProcId", tags.KEY, "JobStatus", "LastJobStatus", "DAGManJobId", "JobBatchId")
# A factory is a cluster whose jobs the schedd makes a few at a time, in order.
FACTORY = ("JobMaterializeNextProcId", "TotalSubmitProcs")
SPOOL = ("SUBMIT_Iwd", "StageInFinish", "StageOutFinish")
SUCCESS_CODE = "JobSuccessExitCode"
_REQUEST = (
    *(amount.attribute for amount in requests.AMOUNTS),
    *("MemoryUsage", "MemoryProvisioned", "AcctGroup", tags.SITES, tags.EXCLUDED_SITES),
)
STATUS = (
    *IDENTITY,
    *SPOOL,
    *FACTORY,
    *("ExitBySignal", "ExitCode", "ExitSignal", "RemoveReason", "VacateReason"),
    *(SUCCESS_CODE, "IsNoopJob", "NoopJobExitCode", "NoopJobExitSignal", "JobUniverse"),
    *("HoldReason", "HoldReasonCode", "HoldReasonSubCode", "NumHolds", "PeriodicRelease", tags.RELEASES_ITSELF),
    *("LastHoldReason", "LastHoldReasonCode", "LastHoldReasonSubCode"),
    *("CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"),
    *("ServerTime", "QDate", "EnteredCurrentStatus", "JobStartDate", "JobCurrentStartDate", "NumJobStarts"),
    *("RemoteUserCpu", "RemoteSysCpu", "RemoteWallClockTime"),
    *("ResidentSetSize", "ResidentSetSize_RAW", "RemoteHost", "LastRemoteHost"),
    *("Iwd", "Out", "Err", "SUBMIT_TransferOutputRemaps"),
    *("DAGNodeName", "DAG_NodesTotal", "DAG_NodesDone", "DAG_NodesFailed", "DAG_NodesQueued"),
    *_REQUEST,
    tags.RELEASED,
)

# Hold codes, and what would heal the job.
SPOOLING = 16
OUTPUT_TRANSFER = 12
_INPUT_TRANSFER = 13
_OUT_OF_RESOURCES = 34
JOB_POLICY = 3
_POLICIES = (JOB_POLICY, 21, 26)  # the job's, the machine's, the schedd's

_HOLD_BY_CODE = {
    0: Hold.PERMANENT,  # a $$() macro that does not expand
    1: Hold.PERSON,
    4: Hold.CREDENTIAL,
    5: Hold.PERMANENT,  # the job's policy is undefined
    6: Hold.PERMANENT,  # the program does not start
    **dict.fromkeys((7, 8, 9, 10), Hold.PERMANENT),  # stdin, stdout or stderr does not open
    11: Hold.TRANSIENT,  # a garbled transfer acknowledgement
    14: Hold.PERMANENT,  # no initial directory
    15: Hold.SUBMITTED,
    17: Hold.PERMANENT,  # the shadow does not fit the job
    18: Hold.TRANSIENT,  # a garbled transfer go-ahead
    19: Hold.TRANSIENT,  # the machine's prepare hook
    20: Hold.PERMANENT,  # the deferred start was missed
    22: Hold.PERMANENT,  # the event log does not open
    23: Hold.PERMANENT,  # no such user account
    24: Hold.PERMANENT,  # no compatible shadow
    25: Hold.PERMANENT,  # bad cron settings
    27: Hold.PERMANENT,  # the schedd's policy is undefined
    32: Hold.PERMANENT,  # too much input
    33: Hold.PERMANENT,  # too much output
    35: Hold.PERMANENT,  # bad container image
    36: Hold.TRANSIENT,  # a checkpoint failed
    45: Hold.TRANSIENT,  # the machine's container test
    46: Hold.WALLTIME,
    47: Hold.WALLTIME,
    48: Hold.TRANSIENT,  # the shadow's prepare hook
}
# The subcodes of the policies that ship with HTCondor.
_HOLD_BY_SUBCODE = {102: Hold.MEMORY, 103: Hold.WALLTIME, 104: Hold.DISK}
_HOLD_BY_TEXT = {
    Hold.MEMORY: re.compile(r"memory|ResidentSetSize|\b(oom|rss)\b", re.IGNORECASE),
    Hold.DISK: re.compile(r"disk|scratch", re.IGNORECASE),
    Hold.WALLTIME: re.compile(
        r"wall.?(clock|time)|run.?time|time.?limit|(execut\w+|job) (time|duration)", re.IGNORECASE
    ),
    Hold.CREDENTIAL: re.compile(r"(proxy|credential|token).*expir|expired.*(proxy|credential|token)", re.IGNORECASE),
}
_FILE_IS_WRONG = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)
_MOST_OWN_RELEASES = 20  # a job that is held before it starts could go round for ever


def job_id(ad: Ad) -> str:
    return f"{ad['ClusterId']}.{ad['ProcId']}"


def is_factory(ad: Ad) -> bool:
    """The ad of a factory itself, not that of one of its jobs."""
    return bool(ad.get("ProcId", -1) < 0)


def is_spooled(ad: Ad) -> bool:
    return "StageInFinish" in ad


def unmade(factory: Ad) -> list[str]:
    """The jobs that a factory has yet to make."""
    indexes = range(factory.get("JobMaterializeNextProcId", 0), factory.get("TotalSubmitProcs", 0))
    return [f"{factory['ClusterId']}.{index}" for index in indexes]


def native_status(ad: Ad) -> int | None:
    """A finished job can still be held or removed while it is in the queue, which does not undo its end."""
    seen = (ad.get("JobStatus"), ad.get("LastJobStatus"))
    return COMPLETED if COMPLETED in seen else REMOVED if REMOVED in seen else seen[0]


def is_finished(ad: Ad) -> bool:
    return native_status(ad) in (COMPLETED, REMOVED)


def waits_for_a_machine(ad: Ad, now: float) -> bool:
    """For longer than a match takes on an idle pool."""
    is_idle = ad.get("JobStatus") == IDLE and ad.get("JobUniverse") in _MATCHED_UNIVERSES and not is_factory(ad)
    return is_idle and bool(now - ad.get("EnteredCurrentStatus", now) >= PROMPT_MATCH_SECONDS)


def status_of(ad: Ad, now: float, directory: str | None) -> JobStatus:
    code = native_status(ad)
    return JobStatus(
        job_id(ad),
        **_state(ad, code),
        native_state=_NAMES.get(code or 0, f"JobStatus {code}"),
        starts=ad.get("NumJobStarts", 0),
        submitted_at=ad.get("QDate"),
        since=ad.get("EnteredCurrentStatus"),
        usage=_usage(ad, now, is_running=code in _ON_A_MACHINE),
        requested=_requested(*map(ad.get, _REQUEST)),
        stdout=_path(ad, "Out"),
        stderr=_path(ad, "Err"),
        directory=directory,
    )


def _state(ad: Ad, code: int | None) -> dict[str, Any]:
    if code == COMPLETED and tags.KEY in ad and is_spooled(ad) and "StageOutFinish" not in ad:
        reason = "it has ended, but its output could not be fetched from the schedd"
        if ad["JobStatus"] == COMPLETED and "ServerTime" in ad:  # still in the queue, so the fetch is tried again
            return {"state": State.HELD, "hold": Hold.OTHER, "reason": reason}
        return {"state": State.FAILED, "cause": Cause.UNKNOWN, "reason": reason}
    if code == COMPLETED:
        return _outcome(ad)
    if code == REMOVED and tags.UNWATCHED in ad.get("RemoveReason", ""):
        reason = ad.get("LastHoldReason", "")
        hold = hold_kind(ad.get("LastHoldReasonCode"), ad.get("LastHoldReasonSubCode"), reason)
        state, cause = HOPELESS_HOLDS.get(hold, (State.CANCELLED, Cause.HELD_TIMEOUT))
        return {"state": state, "cause": cause, "hold": hold, "reason": reason}
    if code == REMOVED:
        return {"state": State.CANCELLED, "cause": Cause.REMOVED, "reason": ad.get("RemoveReason", "")}
    if code == IDLE and tags.KEY in ad and "JobMaterializeNextProcId" in ad and tags.RELEASED not in ad:
        return {"state": State.HELD, "hold": Hold.SUBMITTED, "reason": "its cluster has not been released"}
    if code == IDLE:
        return {"state": State.QUEUED, "reason": ad.get("VacateReason", "")}
    if code in _ON_A_MACHINE:
        return {"state": State.RUNNING}
    if code != HELD:  # as a hold, the wait is bounded
        return {"state": State.HELD, "hold": Hold.OTHER, "reason": f"unknown JobStatus {code}"}
    hold_code, subcode, reason = ad.get("HoldReasonCode"), ad.get("HoldReasonSubCode"), ad.get("HoldReason", "")
    if hold_code == SPOOLING:
        return {"state": State.QUEUED, "reason": reason}
    if holding.is_ours(ad):
        return {"state": State.HELD, "hold": Hold.SUBMITTED, "reason": reason}
    hold, reason = hold_kind(hold_code, subcode, reason), f"{reason} (hold code {hold_code}, subcode {subcode or 0})"
    is_mended = (ad.get("PeriodicRelease") or ad.get(tags.RELEASES_ITSELF)) and ad.get(
        "NumHolds", 0
    ) <= _MOST_OWN_RELEASES
    if is_mended and hold not in (Hold.SUBMITTED, Hold.PERSON, Hold.CREDENTIAL):
        hold, reason = Hold.OTHER, f"{reason}; its own periodic_release applies"
    # A job that fails early is held for the output that it never wrote; how it ended is the real cause.
    ended = _outcome(ad) if hold_code in (OUTPUT_TRANSFER, JOB_POLICY) else {}
    return {
        "state": State.HELD,
        "hold": hold,
        "reason": reason,
        "exit_code": ended.get("exit_code"),
        "signal": ended.get("signal") if hold_code == OUTPUT_TRANSFER else None,
    }


def _outcome(ad: Ad) -> dict[str, Any]:
    if ad.get("IsNoopJob") and not ad.get("NumJobStarts"):  # the schedd ends it as if it had run
        signal = None if "NoopJobExitCode" in ad else ad.get("NoopJobExitSignal")
        ad = {**ad, "ExitCode": ad.get("NoopJobExitCode", 0), "ExitBySignal": signal, "ExitSignal": signal}
    if ad.get("ExitBySignal"):
        return {"state": State.FAILED, "cause": Cause.SIGNAL, "signal": ad.get("ExitSignal")}
    exit_code = ad.get("ExitCode")
    if exit_code is None:
        return {"state": State.FAILED, "cause": Cause.UNKNOWN, "reason": "HTCondor recorded no exit code"}
    success = ad.get(SUCCESS_CODE, 0)
    reason = f"its success_exit_code is {success}" if success else ""
    if exit_code == success:
        return {"state": State.SUCCEEDED, "exit_code": exit_code, "reason": reason}
    return {"state": State.FAILED, "cause": Cause.EXIT, "exit_code": exit_code, "reason": reason}


def _usage(ad: Ad, now: float, *, is_running: bool) -> Usage:
    if "JobStartDate" not in ad:
        return NO_USAGE
    cpu_time = ad.get("RemoteUserCpu", 0) + ad.get("RemoteSysCpu", 0)
    if is_running:  # of this start, which is what the limits apply to
        wall_time = now - ad.get("JobCurrentStartDate", now)
    else:
        wall_time = ad.get("RemoteWallClockTime", 0)
        cpu_time = max(cpu_time, ad.get("CumulativeRemoteUserCpu", 0) + ad.get("CumulativeRemoteSysCpu", 0))
    resident = ad.get("ResidentSetSize_RAW") or ad.get("ResidentSetSize")  # KiB; 0 when the job ended unmeasured
    slot = ad.get("RemoteHost") or ad.get("LastRemoteHost")
    return Usage(
        cpu_time=timedelta(seconds=cpu_time),
        peak_memory=int(resident) * 1024 if resident else None,
        wall_time=timedelta(seconds=max(0, wall_time)),
        queue_time=timedelta(seconds=max(0, ad["JobStartDate"] - ad.get("QDate", ad["JobStartDate"]))),
        node=slot.rpartition("@")[2] if slot else None,
    )


@functools.lru_cache(maxsize=256, typed=True)  # thousands of jobs ask for the same, and can share one record
def _requested(*request: object) -> Resources:
    ad: Ad = {name: value for name, value in zip(_REQUEST, request, strict=True) if value is not None}
    values: dict[str, Any] = {"account": ad.get("AcctGroup")}
    for amount in requests.AMOUNTS:
        number = ad.get(amount.attribute)
        if isinstance(number, int | float) and (number or amount.field != "walltime"):
            value = amount.from_native(int(number))
            values[amount.field] = min(value, values.get(amount.field, value))
    if ad.get("RequestMemory") == ad.get("MemoryUsage", -1):  # the default request follows the usage
        values["memory"] = ad.get("MemoryProvisioned")
    for field, attribute in (("sites", tags.SITES), ("exclude_sites", tags.EXCLUDED_SITES)):
        if names := ad.get(attribute):
            values[field] = tuple(names.split(","))
    return Resources(**values)


def _path(ad: Ad, attribute: str) -> str | None:
    path = ad.get(attribute)
    if not path or path == "/dev/null":
        return None
    # A spooled job writes to a plain name, which is mapped to the real path when its output is fetched.
    remaps = ad.get("SUBMIT_TransferOutputRemaps", "")
    # The plain test comes first, since compiling a pattern costs ten times all else that is done for a job.
    if path in remaps and (remap := re.search(rf"(?:^|;)\s*{re.escape(path)}\s*=\s*((?:\\.|[^;])+)", remaps)):
        path = re.sub(r"\\([;=])", r"\1", remap[1])
    return posixpath.join(ad.get("SUBMIT_Iwd") or ad.get("Iwd", "/"), path)


def hold_kind(code: int | None, subcode: int | None, reason: str) -> Hold:
    if code in (OUTPUT_TRANSFER, _INPUT_TRANSFER):
        if subcode in _FILE_IS_WRONG:
            return Hold.PERMANENT
        return Hold.CREDENTIAL if _HOLD_BY_TEXT[Hold.CREDENTIAL].search(reason) else Hold.TRANSIENT
    if code == _OUT_OF_RESOURCES:
        return _named_resource(subcode, reason) or Hold.MEMORY
    if code in _POLICIES:
        return _named_resource(subcode, reason) or Hold.OTHER
    if re.search(r"\bjob not found\b", reason, re.IGNORECASE) and code != 1:
        return Hold.PERMANENT  # a grid job that its remote site has forgotten
    return _HOLD_BY_CODE.get(-1 if code is None else code, Hold.OTHER)


def _named_resource(subcode: int | None, reason: str) -> Hold | None:
    """A policy with no reason of its own is quoted whole, so one that names several resources tells nothing."""
    named = [hold for hold, pattern in _HOLD_BY_TEXT.items() if pattern.search(reason)]
    return _HOLD_BY_SUBCODE.get(subcode or 0) or (named[0] if len(named) == 1 else None)
