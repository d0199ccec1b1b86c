"""What pilots have reported, as journal events. An item is judged as a job is, by its own word alone."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from airflow_provider_batch._jobs import usage
from airflow_provider_batch._jobs.finish import Ended, Examined, examine_all, explain
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.judge import Judgement
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, JobStatus, State, Usage
from airflow_provider_batch._model.text import storable
from airflow_provider_batch._model.usage_record import Role
from airflow_provider_batch._model.wording import describe_failure
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._tree.chunks import Report
from airflow_provider_batch._tree.commits import LARGEST_FILES, NodeEnd, NodeJob, node_ends
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch._tree.packing import Pilot
from airflow_provider_batch._tree.state import Event

# These say nothing against the items that were running.
_OF_THE_SITE = (Cause.PREEMPTED, Cause.NODE_FAILURE, Cause.REMOVED, State.LOST)


@dataclass(frozen=True, slots=True)
class Ran:
    node: Node
    chunk: int
    pilot: Pilot
    machine: str
    report: Report


async def item_ends(journal: Journal, ran: Sequence[Ran], log: Log) -> list[NodeEnd]:
    rules = journal.state.definition.spec.rules
    killed = [each for each in ran if (each.report.how, each.report.number) == ("signal", signal.SIGKILL)]
    ended = [each for each in ran if (each.report.how, each.report.number) != ("signal", signal.SIGKILL)]
    examined = await asyncio.to_thread(lambda: [_as_reported(each, rules) for each in ended])
    if large := [place for place, each in enumerate(ended) if each.report.files is None]:
        statuses = [examined[place].judgement.status for place in large]
        for place, read in zip(
            large, await examine_all(journal.site, statuses, rules, log, LARGEST_FILES), strict=True
        ):
            examined[place] = read
    used = [
        used_by(each.pilot, own.judgement.status, own.judgement.verdict, f"/{each.chunk}.{each.node.id}")
        for each, own in zip(ended, examined, strict=True)
    ]
    await usage.record(journal.site, used, log, journal.owner)
    ends = await node_ends(journal, [(NodeJob(each.node, 0), own) for each, own in zip(ended, examined, strict=True)])
    ends += [NodeEnd(each.node, each.pilot.job.member, {"event": "killed", "node": each.node.id}) for each in killed]
    by_node = {each.node: each for each in ran}
    return [NodeEnd(end.node, end.job_id, _with_origin(end.event, by_node[end.node]), end.messages) for end in ends]


def used_by(pilot: Pilot, status: JobStatus, verdict: Verdict, item: str = "") -> usage.Used:
    """For the usage record: the pilot itself, or one ``item`` of it."""
    assert pilot.job.submission is not None
    return usage.Used(pilot.job.submission.handle, status, verdict, Role.ITEM if item else Role.PILOT, item)


def _with_origin(event: Event, ran: Ran) -> Event:
    own = {**event, "chunk": ran.chunk, "pilot": ran.pilot.number}
    own.pop("attempt", None)
    return own | {"place": ran.report.place} if ran.report.place else own


def _as_reported(ran: Ran, rules: Rules) -> Examined:
    report, job = ran.report, ran.pilot.job
    directory = f"{job.directory}/{report.place}" if report.place else job.directory
    code, killed_by = (report.number, None) if report.how == "exit" else (None, report.number)
    cause = {"exit": Cause.EXIT if code else None, "signal": Cause.SIGNAL, "late": Cause.WALLTIME}[report.how]
    status = JobStatus(
        job.member,
        State.FAILED if cause else State.SUCCEEDED,
        cause,
        code,
        killed_by if cause is Cause.SIGNAL else None,
        usage=Usage(wall_time=timedelta(seconds=report.seconds), node=ran.machine or None),
        requested=ran.node.request.resources,
        stderr=f"{directory}/{job_directory.STDERR}" if report.place else None,
        directory=directory,
    )
    result, spawn = report.files or (b"", b"")
    record = ExitRecord(code, killed_by, False, 0, 0, ran.machine, "", len(result), len(spawn))
    return Examined(
        Ended(status, record), Judgement(status, verdict_of(status, rules)), result, spawn, has_files=bool(report.place)
    )


async def pilot_end(journal: Journal, pilot: Pilot, status: JobStatus, *, has_left_work: bool) -> tuple[Event, str]:
    """With what to say of it, unless it ran out of work. ``has_left_work``: some that it could have taken."""
    site, usage, words = journal.site, status.usage, ""
    if status.state is not State.SUCCEEDED:
        [(status, stderr_tail)] = await explain(site, [status])
        words = storable(describe_failure(site.scheduler.title, status, stderr_tail))
    elif has_left_work:
        words = f"{site.scheduler.title} job {status.job_id} has ended, and left work that its node may not see."
    cause = None if status.state is State.SUCCEEDED else status.cause or status.state
    details = {
        "cause": Cause.PREEMPTED if status.starts > 1 and not cause else cause,  # a second start only ends
        "cpu_time": usage.cpu_time and usage.cpu_time.total_seconds(),
        "wall_time": usage.wall_time and usage.wall_time.total_seconds(),
        "ended": status.since,
        "peak_memory": usage.peak_memory,
        "futile": words,
    }
    return {
        "event": "pilot_end",
        "pilot": pilot.number,
        **{name: each for name, each in details.items() if each},
    }, words


def is_suspect(pilot: Pilot) -> bool:
    """Whether an item that was running may be why the pilot ended."""
    return pilot.ended_by not in _OF_THE_SITE
