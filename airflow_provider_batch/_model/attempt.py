"""What a task remembers of its job, its array or its tree, in Airflow's task state store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from airflow_provider_batch._model.checkpoint import NO_CHAIN, Chain
from airflow_provider_batch._model.dag import Resumption
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.stored import check_version, decode, encode, reading

VERSION = 1
STORE_KEY = "batch_job"

TREE_STORE_KEY = "batch_tree"


class MadeByATry(Protocol):
    """An entry of the state store. The last two are None in those of the first release."""

    @property
    def try_number(self) -> int: ...
    @property
    def max_tries(self) -> int: ...
    @property
    def retries(self) -> int | None: ...
    @property
    def clear_number(self) -> int | None: ...


@dataclass(frozen=True)
class Try:
    """
    One try of a task instance. Number 0 is a caller that is no task.

    :param max_tries: a clear sets it to the number of tries so far plus ``retries``, and a retry leaves it
    :param retries: the task's argument
    :param clear_number: how often any task of the run has been cleared
    """

    owner: Owner
    number: int = 0
    max_tries: int = 0
    retries: int | None = None
    clear_number: int | None = None

    @property
    def marks(self) -> dict[str, Any]:
        """What an entry keeps of the try that took it up."""
        return {name: getattr(self, name) for name in ("max_tries", "retries", "clear_number")} | {
            "try_number": self.number
        }

    def follows_a_clear_of(self, entry: MadeByATry) -> bool:
        if entry.max_tries != self.max_tries:
            return True
        if entry.try_number == self.number or entry.clear_number in (None, self.clear_number):
            return False
        if self.number > self.max_tries + 1:  # no retry was left, and a cleared worker that fails raises no max_tries
            return True
        # With fewer retries than before, a clear can arrive at the same max_tries.
        return self.retries not in (None, entry.retries) and self.max_tries - self.number + 1 == self.retries


@dataclass(frozen=True)
class Attempt:
    """
    One job, from the intent to submit it until its outcome. It is saved before each step that cannot be undone.

    :param try_number: of the try that last took it up
    :param max_tries: with ``retries`` and ``clear_number``, as in that ``Try``
    :param fingerprint: of the spec before ``escalate``
    :param raised: what ``escalate`` has made of the request
    :param may_have_copies: a submit went unanswered, so held jobs with our key may exist or yet appear
    :param refusals: the site's answer to each failed submit
    :param full_queue_waits: how often the site has had no room
    :param is_stopped: we have cancelled the job, or meant to, so no retry adopts it
    :param earlier: the directories of the task's earlier jobs, oldest first
    :param work: with ``reuse``, the key of its work when it was submitted
    :param is_reused: an earlier run had done the work, so there is no job
    :param is_delivered: with ``reuse`` or ``checkpoint``, the task has succeeded
    :param is_anew: it was cleared after that, and its entry has not been given up yet
    :param checkpoints: our directory for the checkpoint of this work, as in ``Link``
    :param chain: the jobs that this one continues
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
    is_stopped: bool = False
    outcome: Outcome | None = None
    earlier: tuple[str, ...] = ()
    resumption: Resumption | None = None
    retries: int | None = None
    clear_number: int | None = None
    work: str | None = None
    is_reused: bool = False
    is_delivered: bool = False
    is_anew: bool = False
    checkpoints: str | None = None
    chain: Chain = NO_CHAIN

    def to_json(self) -> dict[str, Any]:
        handle = {"handle": self.handle.to_json()} if self.handle else {}
        return {"version": VERSION, **encode(replace(self, handle=None)), **handle}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Attempt:
        check_version(stored, VERSION, "a state-store entry")
        handle = JobHandle.from_json(stored["handle"]) if "handle" in stored else None
        with reading(f"The entry {STORE_KEY!r} in the task's state store"):
            return replace(decode(cls, {**stored, "handle": None}), handle=handle)


@dataclass(frozen=True)
class TreeEntry:
    """
    :param directory: the journal's
    :param node: for a wave's row. The store goes by map index, so the entry may be that of another node.
    :param position: the journal's, when this try began
    :param offered: for ``finish``, the journal that ``start`` named. A changed spec makes it begin its own.
    :param is_done: the task has seen it succeed
    :param checkpoints: as in ``Definition``
    """

    conn_id: str
    directory: str
    try_number: int
    max_tries: int
    fingerprint: str | None = None
    node: int | None = None
    position: int = 0
    offered: str | None = None
    is_done: bool = False
    retries: int | None = None
    clear_number: int | None = None
    checkpoints: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **encode(self)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TreeEntry:
        check_version(stored, VERSION, "a state-store entry")
        with reading(f"The entry {TREE_STORE_KEY!r} in the task's state store"):
            return decode(cls, stored)
