"""What qstat and qacct print. Both are run with their clock in UTC."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from xml.etree import ElementTree

from airflow_provider_batch._schedulers.gridengine.request import GridEngineSettings, key_in, resources_of, size_of
from airflow_provider_batch.schedulers import Cause, Hold, JobStatus, Listed, Resources, State, Usage

_OVER_A_LIMIT, _KILLED = 37, 100
_RAN_AGAIN = (24, 25)


def queue(text: str, settings: GridEngineSettings) -> Iterator[Listed]:
    """``qstat -xml -r``, and after it the lines of ``qstat -j`` that say why jobs are in error."""
    listing, end, rest = text.rpartition("</job_info>")
    errors = dict(re.findall(r"(?m)^job_number:\s*(\d+)\nerror reason[^:]*:\s*(?:.*?\]: )?(.*)", rest))
    for job in ElementTree.fromstring(listing[listing.index("<job_info") :] + end).iter("job_list"):
        number, letters = job.findtext("JB_job_number", ""), job.findtext("state", "")
        listed = ",".join(f"{each.get('name')}={each.text or ''}" for each in job.iter("hard_request"))
        environment = next((each.get("name", "") for each in job.iter("requested_pe")), "")
        requested = _requested(listed, settings, int(job.findtext("slots") or 1))
        submitted, started = (_time(job.findtext(name)) for name in ("JB_submission_time", "JAT_start_time"))
        status = JobStatus(number, State.QUEUED, native_state=letters, submitted_at=submitted, requested=requested)
        if "E" in letters:
            status = replace(status, state=State.HELD, hold=Hold.PERMANENT, reason=errors.get(number, "it is in error"))
        elif "q" not in letters and "w" not in letters:
            node = job.findtext("queue_name", "").partition("@")[2] or None
            reason = "it is suspended" if set("sST") & set(letters) else ""
            status = replace(status, state=State.RUNNING, reason=reason, since=started, usage=Usage(node=node))
        elif "h" in letters:
            status = replace(status, state=State.HELD, hold=Hold.PERSON)
        status = replace(status, starts=("R" in letters) + (status.state is State.RUNNING))
        key, native = key_in(job.findtext("JB_name", "")), {"l": listed, "pe": environment}
        for job_id in _members(number, job.findtext("tasks")):
            yield Listed(replace(status, job_id=job_id), key, native)


def accounting(text: str, settings: GridEngineSettings) -> Iterator[Listed]:
    """``qacct -j``. It has a record for each start, and for each attempt at one."""
    for block in re.split(r"(?m)^=+$", text)[1:]:
        record = {name: value.strip() for name, value in re.findall(r"(?m)^(\w+) +(.*)$", block)}
        failed, code = (int(record[name].split()[0]) for name in ("failed", "exit_status"))
        submitted, started, ended = (_time(record[name]) for name in ("qsub_time", "start_time", "end_time"))
        if failed in _RAN_AGAIN or not (submitted and started and ended):
            continue
        usage = Usage(
            cpu_time=timedelta(seconds=float(record["cpu"].rstrip("s"))),
            peak_memory=int(size_of(record["maxvmem"])) or None,
            wall_time=timedelta(seconds=ended - started),
            queue_time=timedelta(seconds=max(0, started - submitted)),
            node=record["hostname"],
        )
        listed = ",".join(re.findall(r"(?:^| )-l (\S+)", record.get("category", "")))
        requested = _requested(listed, settings, int(record["slots"]))
        job_id = record["jobnumber"] + (f".{record['taskid']}" if record["taskid"].isdigit() else "")
        status = JobStatus(job_id, State.FAILED, starts=1, submitted_at=submitted, since=ended)
        status = replace(status, usage=usage, requested=requested)
        yield Listed(_with_outcome(status, failed, code, record), key_in(record["jobname"]))


def _with_outcome(status: JobStatus, failed: int, code: int, record: Mapping[str, str]) -> JobStatus:
    if not failed:
        return (
            replace(status, cause=Cause.EXIT, exit_code=code)
            if code
            else replace(status, state=State.SUCCEEDED, exit_code=0)
        )
    status = replace(status, native_state=f"failed {failed}")
    if failed in (_OVER_A_LIMIT, _KILLED) and (cause := _limit_reached(status.usage, status.requested)):
        return replace(status, cause=cause)
    if failed == _KILLED and code == 128 + 9:
        return replace(status, state=State.CANCELLED, cause=Cause.REMOVED)
    if failed == _KILLED and code > 128:
        return replace(status, cause=Cause.SIGNAL, signal=code - 128)
    return replace(status, cause=Cause.UNKNOWN, reason=record["failed"].partition(":")[2].strip())


def _limit_reached(usage: Usage, requested: Resources) -> Cause | None:
    """Grid Engine has one code for all limits."""
    if requested.walltime and usage.wall_time and usage.wall_time >= requested.walltime:
        return Cause.WALLTIME
    return Cause.OUT_OF_MEMORY if requested.memory and (usage.peak_memory or 0) >= requested.memory * 2**20 else None


def _requested(listed: str, settings: GridEngineSettings, slots: int) -> Resources:
    try:
        return resources_of({"l": listed}, settings, slots)
    except ValueError:  # someone's odd request must not hide all jobs
        return Resources(cpus=slots)


def _members(number: str, tasks: str | None) -> list[str]:
    """Waiting tasks share a row, such as ``1,4-10:2``."""
    spans = re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", tasks or "")
    ranges = (range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in spans)
    return [f"{number}.{task}" for each in ranges for task in each] or [number]


def _time(text: str | None) -> float | None:
    if not text or text == "-/-":
        return None
    moment = datetime.fromisoformat(text[:19]) if text[0].isdigit() else datetime.strptime(text, "%a %b %d %H:%M:%S %Y")
    return moment.replace(tzinfo=timezone.utc).timestamp()
