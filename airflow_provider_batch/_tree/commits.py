"""Judged jobs as journal events: a commit with all that the node added, or a failed attempt."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from airflow_provider_batch._jobs import chains
from airflow_provider_batch._jobs.finish import Examined, explain
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import BadResult
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.judge import GOOD, FileSizes, overturns
from airflow_provider_batch._model.outcome import escalated, failed_nodes
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.references import anchored
from airflow_provider_batch._model.result import check_fits_xcom, check_result_size, parse_result
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.status import JobStatus, Usage
from airflow_provider_batch._model.stored import encode
from airflow_provider_batch._model.text import storable
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._model.wording import describe_failure
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Slice
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch._tree.spawn import MAX_SPAWN_BYTES, Spawn, messages_in, parse_spawn
from airflow_provider_batch._tree.state import Event
from airflow_provider_batch._tree.submission import link_of

# Results pass through the journal and the triggerer's memory.
LARGEST_FILES = FileSizes(result=1 * MIB, spawn=MAX_SPAWN_BYTES)
_MAX_MESSAGE_BYTES = 64 * 1024
_NOT_KEPT = "which its pilot passed on, and did not keep"


@dataclass(frozen=True)
class NodeEnd:
    """``messages`` are the job's own, for the task log."""

    node: Node
    job_id: str
    event: Event
    messages: Sequence[str] = ()


@dataclass(frozen=True)
class NodeJob:
    """``attempt`` is taken with the job, since another driver may move its node on."""

    node: Node
    attempt: int


async def node_ends(journal: Journal, jobs: Sequence[tuple[NodeJob, Examined]]) -> list[NodeEnd]:
    site, definition = journal.site, journal.state.definition
    good = [(job, each) for job, each in jobs if each.judgement.verdict in GOOD]
    failed = [(job, each.judgement.status) for job, each in jobs if each.judgement.verdict not in GOOD]
    ends = await asyncio.to_thread(lambda: [_commit(site, definition, job, each) for job, each in good])
    ends += await _failed_attempts(journal, failed)
    if ends and "ended" not in ends[0].event:  # a pilot's items have no clock, so the first says when all were seen
        ends[0] = replace(ends[0], event={**ends[0].event, "ended": round(time.time())})
    return ends


async def words_on(journal: Journal, jobs: Sequence[tuple[NodeJob, JobStatus]]) -> list[Event]:
    """The scheduler's word on nodes that have committed early."""
    overturned = await _failed_attempts(journal, [(job, word) for job, word in jobs if overturns(word)])
    events: list[Event] = [{**each.event, "revokes": True} for each in overturned]
    if confirmed := [(job.node.id, word.usage.peak_memory) for job, word in jobs if not overturns(word)]:
        # No attempt has number 0, so to the first release this is an event that no longer fits.
        events.append({"event": "commit", "node": 0, "attempt": 0, "confirms": confirmed})
    return events


def revocation(node: Node, verdict: Verdict, message: str) -> Event:
    """For an item that has succeeded, but whose files turn out to be missing or unusable."""
    return _event("setback", NodeJob(node, node.attempts), Usage(), verdict=verdict, message=message, revokes=True)


def _commit(site: Site, definition: Definition, job: NodeJob, examined: Examined) -> NodeEnd:
    record, status, early = examined.ended.record, examined.judgement.status, examined.judgement.is_early or None
    assert record is not None
    event = partial(_event, job=job, usage=status.usage, ended=record.ended or None)
    if examined.judgement.verdict is Verdict.SKIP:
        return NodeEnd(job.node, status.job_id, event("commit", skipped=True, early=early))
    try:
        value, spawn = _parse(site.settings.conn_id, definition, job.node, record, examined)
    except BadResult as error:
        thing = "item" if definition.is_array else "node of the tree"
        message = storable(f"{site.scheduler.title} job {status.job_id} ended normally, but its {thing} fails. {error}")
        return NodeEnd(job.node, status.job_id, event("setback", verdict="fail", message=message))
    details = {
        "result": value,
        "result_bytes": record.result_bytes or None,
        "peak_memory": spawn.peak_memory or status.usage.peak_memory,
        "children": spawn.children or None,
        "follow_on": spawn.follow_on,
        "early": early,
    }
    return NodeEnd(job.node, status.job_id, event("commit", **details), spawn.messages)


def _parse(
    conn_id: str, definition: Definition, node: Node, record: ExitRecord, examined: Examined
) -> tuple[Any, Spawn]:
    directory, is_kept = str(examined.judgement.status.directory), examined.has_files
    anchor = partial(anchored, directory=directory, conn_id=conn_id, given=[definition.spec.references, node.work])
    check_result_size(record.result_bytes, f"The result in {directory}", LARGEST_FILES.result)
    check_result_size(record.spawn_bytes, f"$BATCH_SPAWN in {directory}", LARGEST_FILES.spawn)
    value = anchor(parse_result(examined.result, f"{directory}/{job_directory.RESULT}" if is_kept else _NOT_KEPT))
    spawn = parse_spawn(examined.spawn, f"{directory}/{job_directory.SPAWN}" if is_kept else _NOT_KEPT, anchor)
    if definition.is_array and (spawn.children or spawn.follow_on):
        raise BadResult("An item of an array cannot add jobs. Use JobTree for that.")
    if definition.for_xcom and node.is_returned and not spawn.follow_on:
        check_fits_xcom(value, directory)
    return value, spawn


async def _failed_attempts(journal: Journal, failed: Sequence[tuple[NodeJob, JobStatus]]) -> list[NodeEnd]:
    site, spec = journal.site, journal.state.definition.spec
    spawn_files = [Slice(f"{status.directory}/{job_directory.SPAWN}", 0, _MAX_MESSAGE_BYTES) for _, status in failed]
    explained, spawned = await asyncio.gather(explain(site, [status for _, status in failed]), site.read(spawn_files))
    ends, nodes, statuses = [], [job.node for job, _ in failed], [status for status, _ in explained]
    sequels = await _sequels(journal, nodes, statuses)
    for (job, _), (status, stderr_tail), content, sequel in zip(failed, explained, spawned, sequels, strict=True):
        failure = "" if sequel.chain else describe_failure(site.scheduler.title, status, stderr_tail)
        details: dict[str, Any] = {
            "verdict": sequel.verdict,
            "cause": status.cause or status.state,
            "message": storable(f"{sequel.words} {failure}".strip()),
            "avoid": failed_nodes([status]) or None,
            "chain": sequel.chain and encode(sequel.chain),
            "peak_memory": status.usage.peak_memory,
            "ended": round(status.since or time.time()),
        }
        if spec.escalate:
            raised = escalated(spec.with_resources(job.node.request.resources), [status])
            details["raised"] = encode(raised.clamp(site.settings.limits)[0]) or None
        event = _event("setback", job, status.usage, **details)
        ends.append(NodeEnd(job.node, status.job_id, event, messages_in(content.data) if content else []))
    return ends


async def _sequels(journal: Journal, nodes: Sequence[Node], statuses: Sequence[JobStatus]) -> list[chains.Sequel]:
    spec = journal.state.definition.spec
    if not spec.checkpoint:
        rules = spec.rules
        return [chains.Sequel(verdict_of(status, rules)) for status in statuses]
    ended = [(status, await link_of(journal, node), node.chain) for node, status in zip(nodes, statuses, strict=True)]
    return await chains.sequels(journal.site, spec, ended)


def _event(kind: str, job: NodeJob, usage: Usage, **details: Any) -> Event:
    times = {"cpu_time": usage.cpu_time, "wall_time": usage.wall_time}
    details |= {name: each.total_seconds() for name, each in times.items() if each}
    given = {name: value for name, value in details.items() if value is not None}
    return {"event": kind, "node": job.node.id, "attempt": job.attempt, **given}
