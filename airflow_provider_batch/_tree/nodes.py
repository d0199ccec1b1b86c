"""The parts of a tree in memory, and what they are called. Only ``TreeState`` changes them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from airflow_provider_batch._model.checkpoint import NO_CHAIN, Chain
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.references import is_reference, with_references
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Cause, Word
from airflow_provider_batch._model.text import storable
from airflow_provider_batch._tree.spawn import Work

_LABEL_LENGTH = 48


class Stage(Word):
    BLOCKED = "blocked"  # a follow-on whose siblings are not done
    READY = "ready"
    CLAIMED = "claimed"  # a job has been recorded for it, or it is in a chunk for pilots
    COMMITTED = "committed"
    FAILED = "failed"


class AfterCancel(Word):
    """What becomes of a node whose job is being cancelled on purpose. Neither costs it a retry."""

    STOP = "stop"
    AGAIN = "again"


@dataclass(frozen=True)
class Request:
    """Ready nodes with equal requests are submitted together. One that ``is_alone`` is kept out of pilots."""

    resources: Resources
    avoid_nodes: tuple[str, ...] = ()
    is_alone: bool = False

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """It is looked up several times for each node."""
        return hash((self.resources, self.avoid_nodes, self.is_alone))


@dataclass(frozen=True)
class Failure:
    """``verdict`` is ``retry``, ``fail``, or ``stop`` for a node whose task was stopped."""

    message: str
    verdict: str
    cause: str | None = None

    @property
    def job_cause(self) -> Cause | None:
        """For a job that ended with no cause, ``cause`` has its state."""
        return next((each for each in Cause if each == self.cause), None)


@dataclass(frozen=True)
class FailedJob:
    handle: JobHandle
    member: str
    failure: Failure
    place: str | None = None


@dataclass(frozen=True, slots=True)
class InJournal:
    """Stands for a large result, which stays in its journal entry until it is needed."""

    position: int
    event: int


@dataclass(eq=False)
class NodeSubmission:
    """
    One submission.

    :param open: its nodes that have neither committed nor failed, by job id
    :param unconfirmed: those that have committed early, until the scheduler's word on them is on record
    :param changes: grows whenever one of its jobs is settled, or is to be cancelled
    """

    handle: JobHandle
    weight: int
    throttle: int | None = None
    open: dict[str, Node] = field(default_factory=dict)
    unconfirmed: dict[str, Node] = field(default_factory=dict)
    released: bool = False
    changes: int = 0

    @property
    def load(self) -> int:
        """Its share of ``max_cpus`` or ``max_running``."""
        return self.weight * min(len(self.open), self.throttle or len(self.open))


@dataclass(eq=False, slots=True)
class Node:
    """
    :param shown: ``work`` as labels may tell it, with secrets hidden
    :param parent: for a child, the node that added it; for a follow-on, the node that it follows
    :param head: for a follow-on, the first node of its chain, whose place it takes
    :param unfinished: how many of its children's subtrees are not done
    :param result: its own; in a head whose subtree ``is_done``, that of its last follow-on. Dropped once used.
    :param attempts: all jobs ever recorded for it
    :param failures: the failures that count against its retries
    :param submission: with ``member``, its latest job
    :param reset_at: the journal's position when its own row was last cleared together with ``finish``
    :param chain: the jobs that its present or next one continues
    :param place: after a pilot has run it, what it left in the pilot's directory: a subdirectory, or with "" nothing
    """

    id: int
    work: Work
    shown: Work
    request: Request
    parent: Node | None = None
    head: Node | None = None
    stage: Stage = Stage.BLOCKED
    children: Sequence[Node] = ()
    follow_on: Node | None = None
    unfinished: int = 0
    is_done: bool = False
    result: Any = None
    attempts: int = 0
    failures: int = 0
    submission: NodeSubmission | None = None
    member: str = ""
    after_cancel: AfterCancel | None = None
    failure: Failure | None = None
    failed_jobs: tuple[FailedJob, ...] = ()
    is_skipped: bool = False
    peak_memory: int | None = None
    reset_at: int = -1
    chain: Chain = NO_CHAIN
    place: str | None = None

    @property
    def label(self) -> str:
        if self.id < 0:
            return f"Pilot {-self.id}"
        number = self.index if "item" in self.work else self.id
        return f"#{number} {label_of(self.shown)}"

    @property
    def kind(self) -> str:
        return kind_of(self.shown)

    @property
    def index(self) -> int:
        """An array item's place in ``items``. Node 0 stands for the array itself."""
        return self.id - 1

    @property
    def is_returned(self) -> bool:
        """Unless it adds a follow-on, its result is that of the task, or an item of that."""
        return "item" in self.work or (self.head or self).parent is None

    @property
    def is_reused(self) -> bool:
        return "reused" in self.work and self.stage is Stage.COMMITTED and not self.attempts

    @property
    def directory(self) -> str | None:
        of_job = self.submission.handle.directory_of(self.member) if self.submission else None
        return f"{of_job}/{self.place}" if self.place else of_job


@dataclass
class Totals:
    """Of all nodes of one function or command. Times are seconds, failed attempts included."""

    nodes: int = 0
    retries: int = 0
    cpu_time: float = 0
    wall_time: float = 0


def item_work(item: str | Mapping[str, Any]) -> Work:
    """
    From the journal's form of an item: its text, or an object with its ``value``.

    With ``reuse`` that also has its ``key``, and perhaps the entry that is ``reused``.
    """
    if isinstance(item, str):
        return {"item": item}
    shown = with_references(item["value"], lambda reference: _last_name(reference["path"]))
    return {"item": shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False), **item}


def without_secrets(work: Work, hide: Callable[[str], str]) -> Work:
    """A label shortens what a node runs, and no mask would find what is left of a secret. So this comes first."""

    def argument(value: object) -> object:
        if isinstance(value := _as_path(value), list | dict):  # a label does not show what is in these
            return value
        hidden = hide(str(value))
        return value if hidden == str(value) else hidden

    shown = dict(work)
    for name in ("name", "item", "command", "args", "kwargs"):
        if isinstance(part := work.get(name), str):
            shown[name] = hide(part)
        elif isinstance(part, Mapping):
            shown[name] = {key: argument(each) for key, each in part.items()}
        elif part:
            shown[name] = [argument(each) for each in part]
    return shown


def kind_of(work: Work) -> str:
    """What statistics are grouped by: the function, or the command's name or program."""
    if "item" in work:
        return "item"
    if "function" in work:
        return str(work["function"]).rpartition(":")[2]
    return storable(str(work.get("name") or os.path.basename(_words_of(work)[0]))[:_LABEL_LENGTH])


def label_of(work: Work) -> str:
    """Short, and as telling as can be, such as ``split('part-3.txt', 2)``."""
    if "name" in work:
        text = work["name"]
    elif "function" in work:
        arguments = [_brief(each) for each in work.get("args", ())[:5]]
        arguments += [f"{name}={_brief(each)}" for name, each in list(work.get("kwargs", {}).items())[:5]]
        text = f"{kind_of(work)}({', '.join(arguments)})"
    elif "item" in work:
        text = work["item"]
    else:
        text = " ".join(map(_last_name, _words_of(work)[:20]))
    text = re.sub(r"[\s\x00-\x1f\ud800-\udfff]+", " ", text[:500]).strip()
    return str(text if len(text) <= _LABEL_LENGTH else text[: _LABEL_LENGTH - 1] + "…")


def _words_of(work: Work) -> list[str]:
    command = work["command"]
    return command.split() if isinstance(command, str) else [_as_path(each) for each in command]


def _as_path(value: Any) -> Any:
    return value["path"] if is_reference(value) else value


def _brief(value: object) -> str:
    value = _as_path(value)
    return repr(_last_name(value)) if isinstance(value, str) else "…" if isinstance(value, list | dict) else repr(value)


def _last_name(word: str) -> str:
    return (os.path.basename(word) or word) if word.startswith("/") else word
