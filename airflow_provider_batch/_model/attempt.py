"""What a task remembers of its job, in Airflow's task state store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from airflow_provider_batch._model.codec import check_version, decode, encode
from airflow_provider_batch._model.dag import Resumption
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.resources import Resources

VERSION = 1
STORE_KEY = "batch_job"


@dataclass(frozen=True)
class Attempt:
    """
    One job, from the intent to submit it until its outcome. It is saved before each step that cannot be undone.

    :param try_number: of the try that last took it up
    :param max_tries: Airflow raises this on a clear, and not on a retry
    :param fingerprint: of the spec before ``escalate``
    :param raised: what ``escalate`` has made of the request
    :param may_have_copies: a submit went unanswered, so held jobs with our key may exist or yet appear
    :param refusals: the site's answer to each failed submit
    :param full_queue_waits: how often the site has had no room
    :param abandoned: we have cancelled the job, or meant to, so no retry adopts it
    :param earlier: the directories of the task's earlier jobs, oldest first
    """

    conn_id: str
    key: str
    try_number: int
    max_tries: int
    fingerprint: str
    begun_at: float
    raised: Resources = Resources()  # noqa: RUF009 (frozen)
    avoid_nodes: tuple[str, ...] = ()
    directory: str | None = None
    may_have_copies: bool = False
    refusals: tuple[str, ...] = ()
    full_queue_waits: int = 0
    handle: JobHandle | None = None
    released: bool = False
    abandoned: bool = False
    outcome: Outcome | None = None
    earlier: tuple[str, ...] = ()
    resumption: Resumption | None = None

    def to_json(self) -> dict[str, Any]:
        handle = {"handle": self.handle.to_json()} if self.handle else {}
        return {"version": VERSION, **encode(replace(self, handle=None)), **handle}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Attempt:
        check_version(stored, VERSION, "a state-store entry")
        handle = JobHandle.from_json(stored["handle"]) if "handle" in stored else None
        return replace(decode(cls, {**stored, "handle": None}), handle=handle)
