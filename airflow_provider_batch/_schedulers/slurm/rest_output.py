"""Reading the JSON of slurmrestd and of ``sacct --json``. Pure."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from datetime import timedelta
from typing import Any

from airflow_provider_batch._model.errors import BatchError, Outage
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._schedulers.slurm.native import array_job_id, as_pattern
from airflow_provider_batch._schedulers.slurm.nodes import Node
from airflow_provider_batch._schedulers.slurm.notation import parse_tres, split_hosts
from airflow_provider_batch._schedulers.slurm.states import Record, Step

Json = Mapping[str, Any]

# A state is a list of one base state and any flags. These flags are what squeue would show instead.
_OVERRULING = ("COMPLETING", "STAGE_OUT", "CONFIGURING", "SPECIAL_EXIT", "RESV_DEL_HOLD", "REQUEUED", "REVOKED")
_KINDS: dict[object, Any] = {"str": str, "str | None": str | None, "int": int, "int | None": int | None}
_KINDS["float | None"] = int | float | None
_PLAIN_FIELDS: dict[object, dict[str, Any]] = {
    part: {each.name: _KINDS[each.type] for each in fields(part) if each.type in _KINDS}
    for part in (Record, Resources, Step)
}


def loads(text: str) -> Any:
    """
    With each ``{set, infinite, number}`` as a number or None.

    The hook also makes the parser return to Python all the time, so that a thread that runs it gives up the GIL.
    """

    def simplify(value: dict[str, Any]) -> Any:
        if "infinite" in value and "number" in value:
            return value["number"] if value.get("set") and not value["infinite"] else None
        value.pop("job_resources", None)  # a line for each core
        return value

    return json.loads(text, object_hook=simplify)


@contextmanager
def reading() -> Iterator[None]:
    """Around code that takes an answer to be in Slurm's shape. A proxy, or another release, may give another."""
    try:
        yield
    except BatchError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Outage(f"slurmrestd's answer is not in the shape that we know: {error!r}") from None


def items(body: Json, name: str) -> list[Json]:
    found = body.get(name)
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        raise Outage(f"slurmrestd's answer has no list of {name}")
    return found


@reading()
def queue_record(job: Json) -> Record:
    job_id = array_job_id(job["job_id"], job["array_job_id"], job["array_task_id"], job["array_task_string"])
    if job.get("het_job_id"):
        job_id = f"{job['het_job_id']}+{job['het_job_offset']}"
    stdout, stderr = job.get("standard_output", ""), job.get("standard_error", "")
    if "stdout_expanded" not in job:
        stdout, stderr = as_pattern(stdout, job_id), as_pattern(stderr, job_id)
    flags = [flag for flag in _OVERRULING if flag in job["job_state"]]
    return _typed(
        job_id=job_id,
        raw_id=str(job["job_id"]),
        state=(flags or job["job_state"])[0],
        reason=job["state_description"] or job["state_reason"],
        exit_code=job["exit_code"]["return_code"],
        signal=job["exit_code"]["signal"]["id"],
        derived_exit=_unless_clean(job["derived_exit_code"]),
        restarts=job["restart_cnt"],
        submitted=job["submit_time"],
        started=job["start_time"] or None,
        ended=job["end_time"] or None,
        nodes=job["nodes"],
        batch_host=job["batch_host"],
        requested=Resources(
            cpus=job["cpus_per_task"],
            disk=job["minimum_tmp_disk_per_node"] or None,
            walltime=_limit(job["time_limit"]),
            partition=job["partition"] or None,
            account=job["account"] or None,
            priority=-job["nice"],
            sites=split_hosts(job["required_nodes"]) or None,
            exclude_sites=split_hosts(job["excluded_nodes"]) or None,
        ).over(parse_tres(job["tres_alloc_str"] or job["tres_req_str"], job["tres_per_job"], job["tres_per_node"])),
        name=job["name"],
        user=job["user_name"],
        comment=job["comment"],
        cwd=job["current_working_directory"],
        stdout=stdout,
        stderr=stderr,
        priority=job.get("priority"),
        cpus=parse_tres(job["tres_req_str"]).cpus,
        command=job.get("command", ""),
    )


@reading()
def accounting_record(job: Json) -> Record:
    array, times, state = job["array"], job["time"], job["state"]["current"][0]
    tres = ",".join(
        f"{each['type']}/{each['name']}".rstrip("/") + f"={each['count']}" for each in job["tres"]["requested"]
    )
    spent = [step["time"]["total"] for step in job["steps"]]
    return _typed(
        job_id=array_job_id(job["job_id"], array["job_id"], array["task_id"], array["task"]),
        raw_id=str(job["job_id"]),
        state=f"{state} by {job['kill_request_user']}" if state == "CANCELLED" and job["kill_request_user"] else state,
        exit_code=job["exit_code"]["return_code"],
        signal=job["exit_code"]["signal"]["id"],
        derived_exit=_unless_clean(job["derived_exit_code"]),
        restarts=job.get("restart_cnt", 0),
        submitted=times["submission"],
        started=times["start"] or None,
        ended=times["end"] or None,
        elapsed=times["elapsed"],
        cpu_time=sum(each["seconds"] + each["microseconds"] / 1e6 for each in spent),
        nodes="" if job["nodes"] == "None assigned" else job["nodes"],
        failed_node=job.get("failed_node", ""),
        requested=Resources(
            walltime=_limit(times["limit"]), partition=job["partition"] or None, account=job["account"] or None
        ).over(parse_tres(tres)),
        name=job["name"],
        user=job["user"],
        comment=job["comment"]["job"],
        submit_line=job["submit_line"],
        cwd=job["working_directory"],
        stdout=job.get("stdout", ""),
        stderr=job.get("stderr", ""),
        steps=[*map(_step, job["steps"])],
    )


def exit_codes(text: str) -> dict[tuple[str, float | None], int]:
    """From ``sacct --json``, by raw id and submit time. Empty where sacct was built without JSON."""
    try:
        jobs = loads(text[text.index("{") :])["jobs"]
        return {(str(job["job_id"]), job["time"]["submission"]): job["exit_code"]["return_code"] for job in jobs}
    except (ValueError, LookupError, TypeError):
        return {}


@reading()
def node(found: Json) -> Node:
    state = "+".join(found["state"])
    sizes = found["cpus"], found["real_memory"], found["gres"], found["temporary_disk"]
    return Node(found["name"], state, found["partitions"], found["features"], *sizes)


@reading()
def time_limits(partitions: list[Json]) -> dict[str, timedelta]:
    return {each["name"]: limit for each in partitions if (limit := _limit(each["maximums"]["time"]))}


def _typed(**values: Any) -> Record:
    """Raises if a value is of another type, which would otherwise show only much later."""
    record = Record(**values)
    for part in (record, record.requested, *record.steps):
        for name, kind in _PLAIN_FIELDS[type(part)].items():
            if not isinstance(getattr(part, name), kind):
                raise TypeError(f"{name} of job {record.job_id} is {getattr(part, name)!r}")
    return record


def _limit(minutes: int | None) -> timedelta | None:
    return timedelta(minutes=minutes) if minutes else None


def _unless_clean(exit_code: Json) -> str:
    code, signal = exit_code["return_code"] or 0, exit_code["signal"]["id"] or 0
    return f"{code}:{signal}" if code or signal else ""


def _step(step: Json) -> Step:
    used = step["tres"]["requested"]
    largest, total = (
        next((each["count"] for each in used[name] if each["type"] == "mem"), None) for name in ("max", "total")
    )
    return Step.of_tasks(step["state"][0], largest, total, step["nodes"]["count"])
