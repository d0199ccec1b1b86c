"""The calls that run in pyslurm's helper process. Nothing else may import pyslurm: that alone can end a process."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import timedelta
from functools import cache
from importlib import import_module
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput, Outage, SubmitRefused
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.stored import encode
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._schedulers.slurm import native, notation, states
from airflow_provider_batch._schedulers.slurm.nodes import Node
from airflow_provider_batch._schedulers.slurm.notation import base_id, unfold
from airflow_provider_batch._schedulers.slurm.states import Record, Step

Json = dict[str, Any]

_CANNOT_SPLIT = "client=pyslurm can change the waiting elements of an array only all together; use client=cli"
_RELEASED = 0xFFFFFFFF  # the priority that asks Slurm to work out a new one


def call(function: str, token: str | None, **arguments: Any) -> Any:
    pyslurm = _load(token)
    try:
        _site(pyslurm)
        answer = _CALLS[function](pyslurm, **arguments)
        return iter(list(answer)) if isinstance(answer, Iterator) else answer
    except pyslurm.RPCError as error:
        if function == "submit" and error.errno == native.NOT_REACHED:
            raise SubmitRefused(str(error), permanent=False) from None
        raise native.numbered_outage(error.errno, str(error)) or Outage(f"Slurm failed: {error}") from None


@cache
def _load(token: str | None) -> Any:
    # pyslurm copies the SLURM_* of os.environ into each job. libslurm reads the process's own variables.
    inherited = os.environ.pop("SLURM_JWT", None)
    if token := token or inherited:
        os.putenv("SLURM_JWT", token)
    os.putenv("SLURM_BITSTR_LEN", "0")  # or the list of an array's waiting elements is cut short
    if (path := os.environ.get("SLURM_CONF")) and not os.path.exists(path):
        raise InvalidInput(f"SLURM_CONF names {path}, which does not exist on this Airflow host.")
    try:
        return import_module("pyslurm")
    except ImportError as error:
        problem = "is not installed" if error.name == "pyslurm" else "does not match the Slurm library"
        raise InvalidInput(
            f"pyslurm {problem} on this Airflow host ({error}). "
            "Install the release that has your Slurm's version, or use client=cli."
        ) from None


@cache
def _site(pyslurm: Any) -> Any:
    """The controller's settings, read once, when we also check that pyslurm was made for its release."""
    site = pyslurm.slurmctld.Config.load() if hasattr(pyslurm, "slurmctld") else None
    if site is None or not hasattr(site, "version"):
        raise InvalidInput(
            f"pyslurm {pyslurm.__version__} is too old: client=pyslurm needs 25.11 or later, "
            "or the head of its branch 24.11.x. The tag v24.11.0 will not do."
        )
    if _release(site.version) != _release(pyslurm.__version__):
        raise InvalidInput(
            f"pyslurm {pyslurm.__version__} does not match the site's Slurm {site.version}. "
            "Install the release that has the same first two numbers, or use client=cli."
        )
    return site


def _release(version: str) -> list[int]:
    return [int(number) for number in version.split(".")[:2]]


def _config(pyslurm: Any) -> Json:
    site = pyslurm.slurmctld.Config.load()
    size = site.max_array_size or 0  # pyslurm gives None for most numbers that are 0
    largest = min(size, int(site.scheduler_parameters.get("max_array_tasks", size)))
    limits = {"max_array_size": largest, "min_job_age": site.min_job_age or 0}
    limits["hides_jobs"] = "jobs" in (site.private_data or ())
    return {"slurm": site.version, "pyslurm": pyslurm.__version__, "limits": limits}


def _nodes(pyslurm: Any) -> Iterator[Json]:
    try:
        nodes = [(node, node.configured_gres) for node in pyslurm.Nodes.load().values()]
    except ValueError:  # pyslurm cannot read a count such as 4G, and a part of the nodes would mislead
        return
    for node, counts in nodes:
        gres = ",".join(f"{name}:{count}" for name, count in counts.items())
        sizes = node.total_cpus, node.real_memory or 0, gres, node.temporary_disk or 0
        yield asdict(Node(node.name, node.state, node.partitions, node.available_features, *sizes))


def _submit(pyslurm: Any, description: Json, key: str = "") -> int:
    # pyslurm first tries the script as a path, which fails for any long text. With arguments, it sends the path too.
    with tempfile.NamedTemporaryFile(prefix=f"{key}.") as script:
        script.write(to_bytes(description["script"]))
        script.flush()
        try:
            named = {"script": script.name, "script_args": [script.name]}
            return int(pyslurm.JobSubmitDescription(**description | named).submit())
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidInput(f"pyslurm does not take this job: {error}") from None
        except pyslurm.RPCError as error:
            has_jobs = error.errno == native.OVER_A_LIMIT and any(_own_jobs(pyslurm, "", None))
            raise native.numbered_refusal(error.errno, str(error), has_jobs=has_jobs) from None


def _own_jobs(pyslurm: Any, key_prefix: str, user: str | None) -> Iterator[Json]:
    for job in pyslurm.Jobs.load().values():
        is_ours = job.user_name == user if user else job.user_id == os.getuid()
        if is_ours and key_prefix in f"{_text(job, 'command')} {_text(job, 'comment')}":
            record = queue_record(job)
            if not states.is_final(record):
                yield encode(record)


def _queue(pyslurm: Any, ids: Sequence[str]) -> Iterator[Json]:
    def whole_codes(_: Sequence[Record]) -> Mapping[int, int]:
        jobs = pyslurm.job().get() if hasattr(pyslurm, "job") else {}  # gone in 25.11
        return {number: int(job["exit_code"].partition(":")[0]) for number, job in jobs.items()}

    return map(encode, _with_whole_exit_codes(_queued(pyslurm, ids), whole_codes))


def _accounting(pyslurm: Any, ids: Sequence[str], brief: bool) -> Iterator[Json]:
    def whole_codes(doubted: Sequence[Record]) -> Mapping[int, int]:
        jobs = pyslurm.slurmdb_jobs().get(jobids=[record.raw_id for record in doubted])
        return {number: job["exitcode"] >> 8 & 0xFF for number, job in jobs.items()}

    if "slurmdbd" not in (_site(pyslurm).accounting_storage_type or ""):
        return iter(())
    records = [*map(accounting_record, pyslurm.db.Jobs.load(pyslurm.db.JobFilter(ids=[*map(int, ids)])).values())]
    return map(encode, records if brief else _with_whole_exit_codes(records, whole_codes))


def _act(pyslurm: Any, action: str, targets: Sequence[str], changes: Json | None = None) -> dict[str, str]:
    """pyslurm names a job by its own number. An array's waiting elements share one."""
    changes = {"hold": {"priority": 0}, "release": {"priority": _RELEASED}}.get(action, changes or {})
    whole, partial = {target for target in targets if target.isdecimal()}, native.elements(targets)
    live = [record for record in _queued(pyslurm, [*whole, *partial]) if not states.is_final(record)]
    absent = whole.union(*partial.values())
    complaints: dict[str, str] = {}
    for record in live:
        base, members = base_id(record.job_id), unfold(record.job_id)
        is_whole = base in whole or record.raw_id in whole or native.within(record, partial.get(base, ()))
        chosen = members if is_whole else [member for member in members if member in partial.get(base, ())]
        absent -= {base, record.raw_id, *chosen}
        try:
            job = pyslurm.Job(int(record.raw_id))
            if not is_whole:
                complaints |= dict.fromkeys(chosen, _CANNOT_SPLIT)
            elif action == "cancel":
                job.cancel()
            elif action == "requeue":
                job.requeue(hold=True)
            else:
                job.modify(pyslurm.JobSubmitDescription(**changes))
        except pyslurm.RPCError as error:
            if native.numbered_outage(error.errno, ""):
                raise
            complaints |= dict.fromkeys(chosen, str(error))
        except (ValueError, OverflowError) as error:
            complaints |= dict.fromkeys(chosen, f"pyslurm does not take this change: {error}")
    return complaints | dict.fromkeys(absent, "Job has already finished, or is unknown")


def _queued(pyslurm: Any, ids: Iterable[str]) -> list[Record]:
    numbers = set(map(int, ids))
    jobs = pyslurm.Jobs.load().values()
    return [queue_record(job) for job in jobs if numbers & {job.id, job.array_id, job.heterogeneous_id}]


def _with_whole_exit_codes(
    records: Sequence[Record], fetch: Callable[[Sequence[Record]], Mapping[int, int]]
) -> Iterator[Record]:
    """pyslurm reads exit code 137 as 9. Its older interface, where that still exists, has the whole number."""
    doubted = [record for record in records if record.may_lack_top_bit]
    try:
        codes = fetch(doubted) if doubted else {}
    except (AttributeError, KeyError, ValueError):
        codes = {}
    return (each.with_exit_code(codes.get(int(each.raw_id))) for each in records)


_CALLS: dict[str, Callable[..., Any]] = {
    "config": _config,
    "nodes": _nodes,
    "submit": _submit,
    "own_jobs": _own_jobs,
    "queue": _queue,
    "accounting": _accounting,
    "act": _act,
}


def queue_record(job: Any) -> Record:
    record = _record(job, job.allocated_nodes)
    requested = Resources(
        cpus=job.cpus_per_task,
        disk=job.temporary_disk_per_node,
        priority=-(job.nice or 0),
        sites=notation.split_hosts(job.required_nodes or "") or None,
        exclude_sites=notation.split_hosts(job.excluded_nodes or "") or None,
    )
    return replace(
        record,
        reason=job.state_reason or "",
        restarts=job.requeue_count,
        elapsed=job.run_time,
        batch_host=job.batch_host or "",
        priority=job.priority,
        cpus=job.cpus,
        command=_text(job, "command"),
        requested=requested.over(record.requested),
        stdout=native.as_pattern(_text(job, "standard_output"), record.job_id),
        stderr=native.as_pattern(_text(job, "standard_error"), record.job_id),
    )


def accounting_record(job: Any) -> Record:
    record = _record(job, None if job.nodelist == "None assigned" else job.nodelist)
    return replace(
        record,
        state=f"CANCELLED by {job.cancelled_by}" if job.state == "CANCELLED" and job.cancelled_by else job.state,
        elapsed=job.elapsed_time or 0,
        cpu_time=job.stats.total_cpu_time,
        submit_line=_text(job, "submit_command"),
        steps=[Step(step.state, step.stats.max_resident_memory) for step in job.steps.values()],
    )


def _text(job: Any, name: str) -> str:
    """Users choose these, and pyslurm raises at bytes that are not UTF-8."""
    try:
        return getattr(job, name) or ""
    except UnicodeDecodeError as error:
        return bytes(error.object).decode(errors="replace")


def _record(job: Any, nodes: str | None) -> Record:
    """What the controller's and the database's jobs have under the same names."""
    derived = job.derived_exit_code, job.derived_exit_code_signal
    job_id = native.array_job_id(job.id, job.array_id, job.array_task_id or 0, job.array_tasks_waiting)
    gpus = getattr(job, "gpus", {})  # new in 25.11. A type is counted by itself, and again under "gpu"
    types = [each.type for each in gpus.values() if each.type]
    return Record(
        job_id=f"{job.heterogeneous_id}+{job.heterogeneous_offset or 0}" if job.heterogeneous_id else job_id,
        raw_id=str(job.id),
        state=job.state,
        exit_code=job.exit_code,
        signal=job.exit_code_signal,
        derived_exit=f"{derived[0]}:{derived[1]}" if any(derived) else "",
        submitted=job.submit_time,
        started=job.start_time,
        ended=job.end_time,
        nodes=nodes or "",
        requested=Resources(
            cpus=job.cpus or None,  # the database has 0 for a job that never started
            memory=math.ceil(job.memory / (job.num_nodes or 1)) if job.memory else None,
            gpus=gpus["gpu"].count if "gpu" in gpus else None,
            gpu_type=types[0] if "gpu" in gpus and len(types) == 1 else None,
            nodes=job.num_nodes or None,
            walltime=timedelta(minutes=job.time_limit) if isinstance(job.time_limit, int) else None,
            partition=job.partition,
            account=job.account,
        ),
        name=_text(job, "name"),
        user=job.user_name or "",
        comment=_text(job, "comment"),
        cwd=_text(job, "working_directory"),
    )
