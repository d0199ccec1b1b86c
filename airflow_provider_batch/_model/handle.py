"""How a submission is found again."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_provider_batch._model.errors import Unreadable
from airflow_provider_batch._model.stored import check_version, decode, encode

VERSION = 1
_INDEXED = re.compile(r"(.*[._])(\d+)")


@dataclass(frozen=True)
class JobHandle:
    """
    One submission, which may have queued many jobs.

    A handle made from a bare id, for someone else's job, has only ``scheduler`` and ``job_id``.

    :param job_id: ``227`` on Slurm, the cluster id on HTCondor
    :param members: the id of each job: ``227``, ``227_3`` or ``12.0``. Empty means all that ``job_id`` names.
    :param cluster: the Slurm cluster or the schedd, when the id means something only there
    :param submitted_at: epoch seconds on the submit host, taken just before submitting
    :param marker: a file in the ``work_dir`` that holds ``directory``; whoever cannot see it sees another directory
    :param wrapped: the jobs run under our wrapper, so success needs an exit record
    :param array: each member has its own job directory, named by its index, inside ``directory``
    :param first_index: the number in the id of an array's first member, whose index is 0
    :param user_hold: the user's file or options asked for a hold, so we never release it
    :param outputs: what ``BatchHook.wait`` fetches, and where to. A job could change the copy in its directory.
    :param native: anything else that one kind of scheduler needs to remember
    """

    scheduler: str
    job_id: str
    members: tuple[str, ...] = ()
    cluster: str | None = None
    key: str | None = None
    submitted_at: float | None = None
    directory: str | None = None
    marker: str | None = None
    wrapped: bool = False
    array: bool = False
    user_hold: bool = False
    outputs: Mapping[str, str] = field(default_factory=dict, hash=False)
    native: Mapping[str, str] = field(default_factory=dict, hash=False)
    first_index: int = 0

    def only(self, members: Iterable[str]) -> JobHandle:
        chosen = tuple(members)
        return self if chosen == self.members else replace(self, members=chosen)

    def index_of(self, member: str) -> int:
        """The member's place in its array."""
        return index_of(member) - self.first_index

    def directory_of(self, member: str) -> str | None:
        return f"{self.directory}/{self.index_of(member)}" if self.array else self.directory

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **encode(self.only(())), "members": _fold(self.members)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> JobHandle:
        check_version(stored, VERSION, "a job handle")
        try:
            return decode(cls, {**stored, "members": _unfold(stored["members"])})
        except (KeyError, TypeError, ValueError):
            raise Unreadable("This job handle is damaged. Pass it on just as submit returned it.") from None

    @classmethod
    def from_site(cls, stored: Mapping[str, Any]) -> JobHandle:
        """From a file that a job could have written, and which so must not say where we write on this machine."""
        return replace(cls.from_json(stored), outputs={})


def index_of(member: str) -> int:
    """3 for ``227_3`` and ``12.3``; 0 for a job that stands alone."""
    match = _INDEXED.fullmatch(member)
    return int(match[2]) if match else 0


def _fold(members: Iterable[str]) -> list[str]:
    """Runs become ``12.0-9999``, so that a handle stays small."""
    runs: list[tuple[str, str]] = []
    following = None
    for member in members:
        runs.append((runs.pop()[0] if member == following else member, member))
        match = _INDEXED.fullmatch(member)
        following = f"{match[1]}{int(match[2]) + 1}" if match else None
    return [first if first == last else f"{first}-{index_of(last)}" for first, last in runs]


def _unfold(runs: Iterable[str]) -> list[str]:
    members = []
    for run in runs:
        if match := re.fullmatch(r"(.*[._])(\d+)-(\d+)", run):
            members += [f"{match[1]}{index}" for index in range(int(match[2]), int(match[3]) + 1)]
        else:
            members.append(run)
    return members
