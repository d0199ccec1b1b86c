"""What a follower notes in the job's directory: for the next one after a restart, and for people afterwards."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass, field, replace

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import Outage, Unreadable
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.policy import PolicyState
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._model.stored import check_version, decode, encode, reading
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Slice

_MAX_CHANGES = 200


@dataclass(frozen=True)
class Change:
    at: float
    state: State
    reason: str = ""


@dataclass
class WatchNotes:
    """
    :param status: of the job that stands for the submission, with its usage once it has ended
    :param policy_states: only those that a fresh status would not give back
    :param verdict: set, with ``message``, when all jobs have ended
    :param task_key: for a resubmitted job that a task has taken over, the key by which that task knows it
    """

    status: JobStatus | None = None
    timeline: list[Change] = field(default_factory=list)
    policy_states: dict[str, PolicyState] = field(default_factory=dict)
    verdict: Verdict | None = None
    message: str = ""
    task_key: str | None = None

    @classmethod
    def parse(cls, data: bytes) -> WatchNotes:
        with reading(job_directory.WATCH):
            check_version(stored := json.loads(data), job_directory.VERSION, "a job directory")
            return decode(cls, stored)

    @classmethod
    async def load(cls, site: Site, handle: JobHandle, log: Log) -> WatchNotes:
        """They are only hints, and the job itself can write over them."""
        if handle.directory is None:
            return cls()
        [content] = await site.read([Slice(f"{handle.directory}/{job_directory.WATCH}", 0, job_directory.MAX_BYTES)])
        try:
            return cls.parse(content.data) if content else cls()
        except Unreadable as error:
            log.warning("Our notes in %s are ignored, so time limits count from now. %s", handle.directory, error)
            return cls()

    def note(self, status: JobStatus, now: float) -> None:
        self.status = status
        last = self.timeline[-1] if self.timeline else Change(0, State.LOST)
        if (last.state, last.reason) != (status.state, status.why):
            at = status.since if status.since and status.since > last.at else now
            self.timeline = [*self.timeline[1 - _MAX_CHANGES :], Change(at, status.state, status.why)]

    async def save(self, site: Site, handle: JobHandle) -> None:
        """Best effort: a full disk must not end a job."""
        if handle.directory is None:
            return
        notes = replace(self, policy_states={job: each for job, each in self.policy_states.items() if must_last(each)})
        stored = {"version": job_directory.VERSION, "handle": handle.to_json(), **encode(notes)}
        with contextlib.suppress(Outage):
            await site.write({f"{handle.directory}/{job_directory.WATCH}": json.dumps(stored).encode()})


def must_last(known: PolicyState | None) -> bool:
    return known is not None and (known.state is State.HELD or bool(known.releases or known.cancel_reason))
