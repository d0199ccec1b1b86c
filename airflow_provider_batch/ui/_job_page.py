"""One job, as the browser gets it."""

from __future__ import annotations

import json
import math
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from operator import itemgetter
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.references import with_references
from airflow_provider_batch._model.resources import RESOURCE_NAMES, Resources, format_amount
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._model.units import MIB, format_duration, format_size
from airflow_provider_batch._site.control import name_of
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Content, Slice
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch.ui._jobs import Job
from airflow_provider_batch.ui._masking import Mask, without_environment

SHOWN_BYTES = 64 * 1024
_PATHS = re.compile(r" (?:Its files are in|Nothing is in stderr|stderr \().*", re.DOTALL)

# Schedulers sample memory and CPU, so a shorter job's figures may be far too low.
_SHORTEST_MEASURED = timedelta(minutes=1)
_MEMORY_STEP = 128
_TIME_STEP = timedelta(minutes=5)


def state_of(job: Job) -> str:
    """A state, ``checkpointed``, or ``ended`` or ``submitted`` where nobody has noted more."""
    status = job.notes.status
    if job.has_left and not (status and status.state.is_final):
        return "ended"
    if status and status.cause is Cause.EXIT and job.notes.verdict == Verdict.CONTINUE:
        return "checkpointed"
    return str(status.state) if status else "submitted"


def headline(message: str) -> str:
    """A failure's message without its paths, and with only the last line of stderr."""
    first, stderr = _PATHS.sub("", message), re.split(r" stderr \(.*?\):\s", message, maxsplit=1)[1:]
    return " ".join([first, *(tail.strip().rpartition("\n")[2] for tail in stderr)])


def actions_on(job: Job, node: Node | None) -> list[str]:
    if job.spec is None:
        return []
    if job.is_over:
        return [] if node or job.spec.get("checkpoint") else ["resubmit"]  # those run again when their row is cleared
    waiting = {"held": ["release", "resubmit"], "running": ["hold"]}
    return [*waiting.get(state_of(job), ["hold", "resubmit"]), "cancel"]


async def job_page(site: Site, jobs: Sequence[Job], index: int, node: Node | None) -> dict[str, Any]:
    job = jobs[index]
    spec = job.spec or {}
    mask = Mask(spec.get("env", {}), node.work.get("env", {}) if node else {})
    status = job.notes.status or JobStatus(name_of(job.handle), State.QUEUED)
    asked = status.requested.completed_by(Resources.parse({name: spec.get(name) for name in RESOURCE_NAMES}))
    timeline = job.notes.timeline
    if status.state is State.RUNNING and not job.is_over and status.usage.wall_time is None and timeline:
        since = status.since or timeline[-1].at
        status = replace(status, usage=replace(status.usage, wall_time=timedelta(seconds=max(0, time.time() - since))))
    facts = {
        "Node": status.usage.node,
        "Partition": asked.partition,
        "Tasks": asked.tasks if asked.tasks > 1 else None,
        "Tasks per node": asked.ntasks_per_node,
        "GPUs": asked.arguments().get("gpus") or None,
        "Cause": status.cause and str(status.cause).replace("_", " "),
        "Exit code": status.exit_code,
        "Time in queue": None if status.usage.queue_time is None else format_duration(status.usage.queue_time),
        "Jobs": len(job.handle.members) if len(job.handle.members) > 1 else None,
        "Scheduler state": None if state_of(job) == "ended" else status.native_state or None,
        "Connection": site.settings.conn_id,
    }
    has_failed = status.state.is_final and state_of(job) not in ("succeeded", "checkpointed")
    return {
        "attempts": [{"job_id": name_of(each.handle), "state": state_of(each)} for each in jobs],
        "attempt": index,
        "scheduler": site.scheduler.title,
        "job_id": name_of(job.handle),
        "state": state_of(job),
        "why": mask(_why(job, has_failed)),
        "problem": mask(job.problem) if job.spec is not None else "The job's files are no longer on the site.",
        "facts": {name: mask(str(value)) for name, value in facts.items() if value is not None},
        "directory": mask(job.directory),
        "timeline": [{"at": each.at, "state": each.state, "reason": mask(each.reason)} for each in timeline],
        "is_over": job.is_over,
        "gauges": [asdict(gauge) for gauge in gauges(status, asked)],
        "texts": await _texts(site, job, node, mask) if job.spec is not None else [],
        "actions": actions_on(job, node) if job is jobs[-1] else [],
    }


def _why(job: Job, has_failed: bool) -> str:
    if state_of(job) == "ended":
        return "It has left the queue, and how it ended is not recorded here. The task's log may tell."
    reason = job.notes.status.reason if job.notes.status else ""
    # Without the job's files its env is unknown, so a line of stderr could not be masked.
    message = job.notes.message if job.spec is not None else job.notes.message.partition(" stderr (")[0]
    return (headline(message) if has_failed else "") or reason


async def _texts(site: Site, job: Job, node: Node | None, mask: Mask) -> list[dict[str, Any]]:
    handle, status = job.handle, job.notes.status
    own = handle.directory_of(status.job_id if status else handle.members[0])
    out, err = (status.stdout, status.stderr) if status else (None, None)
    payload = job_directory.SCRIPT if {"script", "local_script"} & set(job.spec or ()) else job_directory.COMMAND
    stdout, stderr, script, submitted = await site.read(
        [
            Slice(out or f"{own}/{job_directory.STDOUT}", -SHOWN_BYTES, SHOWN_BYTES),
            Slice(err or f"{own}/{job_directory.STDERR}", -SHOWN_BYTES, SHOWN_BYTES),
            Slice(f"{handle.directory}/{payload}", 0, SHOWN_BYTES),
            Slice(f"{handle.directory}/{job_directory.SUBMITTED}", 0, SHOWN_BYTES),
        ]
    )
    texts = {
        "stdout": (_whole_lines(stdout, is_end=True), stdout),
        "stderr": (_whole_lines(stderr, is_end=True), stderr),
        "Script": (_work(node.work, job), None) if node else (_whole_lines(script, is_end=False), script),
        "Submission": (without_environment(_whole_lines(submitted, is_end=False)), submitted),
    }
    return [
        {"name": name, "text": mask(text), "is_cut": bool(content and content.size > SHOWN_BYTES)}
        for name, (text, content) in texts.items()
        if text or name in ("stdout", "stderr")
    ]


def _whole_lines(content: Content | None, *, is_end: bool) -> str:
    """A line that was cut may hold part of a secret, which no mask would find."""
    if content is None:
        return ""
    text = content.data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    if content.size <= SHOWN_BYTES:
        return text
    return text.partition("\n")[2] if is_end else text.rpartition("\n")[0]


def _work(work: Mapping[str, Any], job: Job) -> str:
    """What a node runs. The file that tells the job so also has its variables."""
    if "function" in work:
        arguments = [json.dumps(each) for each in work.get("args", ())]
        arguments += [f"{name}={json.dumps(each)}" for name, each in work.get("kwargs", {}).items()]
        return f"{work['function']}({', '.join(['job', *arguments])})"
    command = work.get("command") or (job.spec or {})["command"]
    item = f"BATCH_ITEM={shlex.quote(_item_text(work))}\n" if "item" in work else ""
    return item + (command if isinstance(command, str) else shlex.join(with_references(command, itemgetter("path"))))


def _item_text(work: Mapping[str, Any]) -> str:
    value = with_references(work.get("value", work["item"]), itemgetter("path"))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Gauge:
    """``name`` is the job's argument, and ``suggested`` a value for it."""

    name: str
    used: str | None
    asked: str | None
    share: float | None
    suggested: str | None


def gauges(status: JobStatus, asked: Resources) -> list[Gauge]:
    peak, wall_time, cpu_time = status.usage.peak_memory, status.usage.wall_time, status.usage.cpu_time
    # For each task, as it is asked for, suggested and resubmitted.
    cores, cpus = cpu_time / wall_time / asked.tasks if cpu_time is not None and wall_time else None, asked.cpus
    suggested = suggest(status, asked).given()
    rows = {
        "memory": (format_size(peak) if peak else None, peak / MIB / asked.memory if peak and asked.memory else None),
        "cpus": (None if cores is None else f"{cores:.1f}", cores / cpus if cores is not None and cpus else None),
        "walltime": (
            None if wall_time is None else format_duration(wall_time),
            wall_time / asked.walltime if wall_time is not None and asked.walltime else None,
        ),
    }
    amounts = asked.given()
    return [
        Gauge(name, used, _amount(name, amounts.get(name)), share, _amount(name, suggested.get(name)))
        for name, (used, share) in rows.items()
    ]


def suggest(status: JobStatus, asked: Resources) -> Resources:
    """Twice what ran out. After a success, what was used and a margin, where that is far from the request."""
    if status.cause is Cause.OUT_OF_MEMORY:
        return Resources(memory=asked.memory and 2 * asked.memory)
    if status.cause is Cause.WALLTIME:
        return Resources(walltime=asked.walltime and 2 * asked.walltime)
    usage = status.usage
    if status.state is not State.SUCCEEDED or usage.wall_time is None:
        return Resources()
    memory = cpus = None
    if usage.wall_time >= _SHORTEST_MEASURED and (asked.nodes or 1) == 1:
        if usage.peak_memory and asked.memory and asked.tasks == 1:  # Slurm's peak is that of one task
            memory = math.ceil(1.25 * usage.peak_memory / MIB / _MEMORY_STEP) * _MEMORY_STEP
            memory = memory if 2 * memory <= asked.memory or usage.peak_memory / MIB > 0.9 * asked.memory else None
        if usage.cpu_time and asked.cpus:
            cpus = math.ceil(usage.cpu_time / usage.wall_time / asked.tasks)
            cpus = cpus if 2 * cpus <= asked.cpus else None
    walltime = max(1, math.ceil(2 * usage.wall_time / _TIME_STEP)) * _TIME_STEP
    is_far = asked.walltime and (2 * walltime <= asked.walltime or usage.wall_time > 0.9 * asked.walltime)
    return Resources(cpus=cpus, memory=memory, walltime=walltime if is_far else None)


def _amount(name: str, value: object) -> str | None:
    return format_amount(name, value) if value else None
