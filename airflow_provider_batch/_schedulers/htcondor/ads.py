"""What a job's ad says, as a ``JobStatus``."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import NO_USAGE, Cause, Hold, JobStatus, State, Usage
from airflow_provider_batch._schedulers.htcondor import holds, requests, tags

# Evaluated attributes. Those that are undefined are left out.
Ad = Mapping[str, Any]

IDLE, REMOVED, COMPLETED, HELD = 1, 3, 4, 5
_ON_A_MACHINE = (2, 6, 7)
_NAMES = {1: "Idle", 2: "Running", 3: "Removed", 4: "Completed", 5: "Held", 6: "TransferringOutput", 7: "Suspended"}

IDENTITY = ("ClusterId", "ProcId", tags.KEY, "JobStatus", "LastJobStatus", "DAGManJobId", "JobBatchId")
# A factory is a cluster whose jobs the schedd makes a few at a time, in order.
FACTORY = ("JobMaterializeNextProcId", "TotalSubmitProcs")
SPOOL = ("SUBMIT_Iwd", "StageInFinish", "StageOutFinish")
_REQUEST = (
    *(amount.attribute for amount in requests.AMOUNTS),
    *("MemoryUsage", "MemoryProvisioned", "AcctGroup", tags.SITES, tags.EXCLUDED_SITES),
)
STATUS = (
    *IDENTITY,
    *SPOOL,
    *FACTORY,
    *("ExitBySignal", "ExitCode", "ExitSignal", "RemoveReason", "VacateReason"),
    *("HoldReason", "HoldReasonCode", "HoldReasonSubCode"),
    *("ServerTime", "QDate", "EnteredCurrentStatus", "JobStartDate", "JobCurrentStartDate", "NumJobStarts"),
    *("RemoteUserCpu", "RemoteSysCpu", "RemoteWallClockTime", "LastRemoteWallClockTime"),
    *("ResidentSetSize", "ResidentSetSize_RAW", "RemoteHost", "LastRemoteHost"),
    *("Iwd", "Out", "Err", "SUBMIT_TransferOutputRemaps"),
    *("DAGNodeName", "DAG_NodesTotal", "DAG_NodesDone", "DAG_NodesFailed", "DAG_NodesQueued"),
    *_REQUEST,
    tags.RELEASED,
)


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
    if hold_code == holds.SPOOLING:
        return {"state": State.QUEUED, "reason": reason}
    # A job that fails early is held for the output that it never wrote; how it ended is the real cause.
    ended = _outcome(ad) if hold_code in (holds.OUTPUT_TRANSFER, holds.JOB_POLICY) else {}
    return {
        "state": State.HELD,
        "hold": holds.classify(hold_code, subcode, reason),
        "reason": f"{reason} (hold code {hold_code}, subcode {subcode or 0})",
        "exit_code": ended.get("exit_code"),
        "signal": ended.get("signal") if hold_code == holds.OUTPUT_TRANSFER else None,
    }


def _outcome(ad: Ad) -> dict[str, Any]:
    if ad.get("ExitBySignal"):
        return {"state": State.FAILED, "cause": Cause.SIGNAL, "signal": ad.get("ExitSignal")}
    exit_code = ad.get("ExitCode")
    if exit_code is None:
        return {"state": State.FAILED, "cause": Cause.UNKNOWN, "reason": "HTCondor recorded no exit code"}
    if exit_code == 0:
        return {"state": State.SUCCEEDED, "exit_code": 0}
    return {"state": State.FAILED, "cause": Cause.EXIT, "exit_code": exit_code}


def _usage(ad: Ad, now: float, *, is_running: bool) -> Usage:
    if "JobStartDate" not in ad:
        return NO_USAGE
    if is_running:
        wall_time = now - ad.get("JobCurrentStartDate", now)
    else:
        wall_time = ad.get("LastRemoteWallClockTime", ad.get("RemoteWallClockTime", 0))
    resident = ad.get("ResidentSetSize_RAW") or ad.get("ResidentSetSize")  # KiB; 0 when the job ended unmeasured
    slot = ad.get("RemoteHost") or ad.get("LastRemoteHost")
    return Usage(
        cpu_time=timedelta(seconds=ad.get("RemoteUserCpu", 0) + ad.get("RemoteSysCpu", 0)),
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
