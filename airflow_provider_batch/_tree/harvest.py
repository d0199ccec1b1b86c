"""Turning ended jobs into journal events: a commit with all that the node spawned, or a setback."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from airflow_provider_batch._jobs.finish import (
    FILE_SYSTEM_PATIENCE,
    check_result_size,
    explain,
    parse_result,
    unconfirmed,
)
from airflow_provider_batch._model import exit_record, job_directory
from airflow_provider_batch._model.errors import BadResult
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.outcome import escalated, failed_nodes
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import JobStatus, Usage
from airflow_provider_batch._model.stored import encode
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._model.wording import describe_failure
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Content, Slice
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch._tree.spawn import MAX_SPAWN_BYTES, messages_in, parse_spawn

# Results pass through the journal and the triggerer's memory.
MAX_NODE_RESULT_BYTES = 1 * MIB
_MAX_MESSAGE_BYTES = 64 * 1024
_BYTES_PER_HARVEST = 4 * MIB
_GOOD = (Verdict.SUCCESS, Verdict.SKIP)


@dataclass(eq=False)
class Ended:
    """
    A job that has ended, by its exit record or by the scheduler's word.

    :param status: the scheduler's final word, once it has come
    :param waited: seconds spent waiting for a slow file system since then
    :param is_late: its files were not whole at the last look
    """

    node: Node
    attempt: int
    job_id: str
    directory: str
    record: ExitRecord | None = None
    status: JobStatus | None = None
    waited: float = 0
    is_late: bool = False

    @property
    def queue_time(self) -> timedelta | None:
        if self.record and self.node.submission and (submitted_at := self.node.submission.handle.submitted_at):
            return timedelta(seconds=max(0, self.record.started - submitted_at))
        return self.status.usage.queue_time if self.status else None


@dataclass
class Harvested:
    ended: Ended
    event: dict[str, Any]
    messages: list[str] = field(default_factory=list)


class Harvester:
    def __init__(self, site: Site, definition: Definition) -> None:
        self._site, self._definition = site, definition
        self._rules: Rules = definition.spec.rules

    def is_good(self, ended: Ended) -> bool:
        """By the job's own record, which stands even if the scheduler then calls the job failed."""
        if (record := ended.record) is None:
            return False
        if record.stopped and ended.status:  # it may have been told to stop, and yet have done its work
            return verdict_of(ended.status, self._rules) in _GOOD and record.exit_code == (ended.status.exit_code or 0)
        return verdict_of(record.status(ended.job_id), self._rules) in _GOOD

    async def harvest(self, jobs: Sequence[Ended]) -> tuple[list[Harvested], list[Ended]]:
        """Those that can be settled now, and those whose files are not yet whole. The rest wait for another call."""
        await self._read_records([each for each in jobs if each.status and not self.is_good(each)])
        good = self._within_budget([each for each in jobs if self.is_good(each)])
        contents = await self._site.read([piece for each in good for piece in self._slices(each)])
        commits = await asyncio.to_thread(lambda: list(map(self._commit, good, contents[::2], contents[1::2])))
        harvested = [commit for commit in commits if commit]

        late = [each for each, commit in zip(good, commits, strict=True) if commit is None]
        failed: list[tuple[Ended, JobStatus]] = []
        for each in jobs:
            if each.status and not self.is_good(each):
                if verdict_of(each.status, self._rules) in _GOOD:
                    late.append(each)
                else:
                    failed.append((each, each.status))
        overdue = [each for each in late if each.status and each.waited >= FILE_SYSTEM_PATIENCE]
        fault = "its exit record, result and spawn file are missing or disagree"
        failed += [(each, unconfirmed(each.status, fault)) for each in overdue if each.status]
        harvested += await self._setbacks(failed)
        for settled in harvested:
            outcome = "succeeded" if settled.event["event"] == "commit" else settled.event.get("cause", "unknown")
            self._site.metrics.ended(outcome, settled.ended.queue_time)
        return harvested, [each for each in late if each not in overdue]

    async def _read_records(self, jobs: Sequence[Ended]) -> None:
        slices = [Slice(f"{each.directory}/{job_directory.EXIT_RECORD}", 0, exit_record.MAX_BYTES) for each in jobs]
        for each, content in zip(jobs, await self._site.read(slices), strict=True):
            each.record = ExitRecord.parse(content.data) if content else None

    def _within_budget(self, jobs: Sequence[Ended]) -> Sequence[Ended]:
        total = 0
        for count, each in enumerate(jobs):
            if total > _BYTES_PER_HARVEST:
                return jobs[:count]
            total += sum(piece.length for piece in self._slices(each))
        return jobs

    def _slices(self, ended: Ended) -> list[Slice]:
        """A file that is empty, or too large, is not read."""
        sizes = (ended.record.result_bytes, ended.record.spawn_bytes) if ended.record else (0, 0)
        wanted = zip(
            (job_directory.RESULT, job_directory.SPAWN), sizes, (MAX_NODE_RESULT_BYTES, MAX_SPAWN_BYTES), strict=True
        )
        return [
            Slice(f"{ended.directory}/{name}", 0, size) if 0 < size <= most else Slice("")
            for name, size, most in wanted
        ]

    def _commit(self, ended: Ended, result: Content | None, spawned: Content | None) -> Harvested | None:
        """None if the files do not match the record: the file system lags, or the job has started again."""
        record, directory = ended.record, ended.directory
        assert record is not None
        if record.exit_code is not None and self._rules.verdict_of_exit(record.exit_code) is Verdict.SKIP:
            return Harvested(ended, _event("commit", ended, record.usage))
        try:
            check_result_size(record.result_bytes, f"The result in {directory}", MAX_NODE_RESULT_BYTES)
            check_result_size(record.spawn_bytes, f"$BATCH_SPAWN in {directory}", MAX_SPAWN_BYTES)
            found = [(each.size, len(each.data)) if each else (0, 0) for each in (result, spawned)]
            if found != [(record.result_bytes,) * 2, (record.spawn_bytes,) * 2]:
                return None
            value = parse_result(result.data if result else b"", f"{directory}/{job_directory.RESULT}")
            spawn = parse_spawn(spawned.data if spawned else b"", f"{directory}/{job_directory.SPAWN}")
            if self._definition.is_array and (spawn.children or spawn.follow_on):
                raise BadResult("An item of an array cannot add jobs. Use JobTree for that.")
        except BadResult as error:
            message = f"{self._site.scheduler.title} job {ended.job_id} ended normally, but its node fails. {error}"
            return Harvested(ended, _event("setback", ended, record.usage, verdict=Verdict.FAIL, message=message))
        peak_memory = spawn.peak_memory or (ended.status and ended.status.usage.peak_memory)
        outcome = {"result": value, "result_bytes": record.result_bytes or None, "peak_memory": peak_memory}
        additions = {"children": spawn.children or None, "follow_on": spawn.follow_on}
        return Harvested(ended, _event("commit", ended, record.usage, **outcome, **additions), spawn.messages)

    async def _setbacks(self, failed: Sequence[tuple[Ended, JobStatus]]) -> list[Harvested]:
        site, harvested = self._site, []
        spawn_files = [Slice(f"{each.directory}/{job_directory.SPAWN}", 0, _MAX_MESSAGE_BYTES) for each, _ in failed]
        explained, spawned = await asyncio.gather(
            explain(site, [status for _, status in failed]), site.read(spawn_files)
        )
        for (ended, _), (status, stderr_tail), content in zip(failed, explained, spawned, strict=True):
            status = replace(status, usage=status.usage.over(ended.record.usage)) if ended.record else status
            details: dict[str, Any] = {
                "verdict": verdict_of(status, self._rules),
                "cause": status.cause or status.state,
                "message": describe_failure(site.scheduler.title, status, stderr_tail),
                "avoid": failed_nodes([status]) or None,
            }
            if self._definition.spec.escalate:
                spec = self._definition.spec.with_resources(ended.node.request.resources)
                details["raised"] = encode(escalated(spec, [status]).clamp(site.settings.limits)[0]) or None
            event = _event("setback", ended, status.usage, **details)
            harvested.append(Harvested(ended, event, messages_in(content.data) if content else []))
        return harvested


def _event(kind: str, ended: Ended, usage: Usage, **details: Any) -> dict[str, Any]:
    times = {"cpu_time": usage.cpu_time, "wall_time": usage.wall_time}
    details |= {name: time.total_seconds() for name, time in times.items() if time}
    given = {name: value for name, value in details.items() if value is not None}
    return {"event": kind, "node": ended.node.id, "attempt": ended.attempt, **given}
