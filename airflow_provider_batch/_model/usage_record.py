"""
The lines under ``WORK_DIR/usage``. ``docs/usage.md`` describes the format. Pure.

An attempt may be written any number of times, by any process. It always has the same name, so a reader counts it once.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache

from airflow_provider_batch._model.judge import GOOD
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.status import Cause, JobStatus, State, Usage, Word
from airflow_provider_batch._model.stored import decode, encode

VERSION = 1
DIRECTORY = "usage"
DAY_SECONDS = 86400
UNMEASURED = -1
_FIELDS = ("deployment", "conn_type", "dag_id", "task_id", "ending", "role", "is_provisional", "cpus")
_AMOUNTS = ("cpus", "memory", "gpus", "nodes", "ntasks", "walltime")
_ATTEMPTS_PER_LINE = 100  # a damaged line loses no more


class Role(Word):
    """A pilot has the hours, and its items are what is counted."""

    JOB = "job"
    PILOT = "pilot"
    ITEM = "item"


class Ending(Word):
    SUCCEEDED = "succeeded"
    CONTINUED = "continued"
    CANCELLED = "cancelled"
    OUT_OF_MEMORY = "out_of_memory"
    FAILED = "failed"

    @classmethod
    def of(cls, status: JobStatus, verdict: Verdict) -> Ending:
        if verdict in GOOD:
            return cls.SUCCEEDED
        if status.cause is Cause.REMOVED or not status.state.is_final:
            return cls.CANCELLED
        if verdict is Verdict.CONTINUE and status.state is not State.LOST:
            return cls.CONTINUED
        return cls.OUT_OF_MEMORY if status.cause is Cause.OUT_OF_MEMORY else cls.FAILED


@dataclass(frozen=True)
class Heading:
    """
    What the attempts of one line share.

    :param cpus: of all ranks together
    :param is_provisional: nobody had judged them, so any other line about them is better
    """

    deployment: str
    conn_type: str
    dag_id: str
    task_id: str
    ending: Ending
    requested: Resources
    cpus: int
    role: Role = Role.JOB
    is_provisional: bool = False


def figures(name: str, usage: Usage) -> str:
    """``name`` tells an attempt from the others of its submission."""
    peak = UNMEASURED if usage.peak_memory is None else usage.peak_memory
    times = (_milliseconds(usage.wall_time), _milliseconds(usage.cpu_time), _milliseconds(usage.queue_time))
    return f"{'_'.join(name.split())} {times[0]} {times[1]} {times[2]} {peak}"


def _milliseconds(time: timedelta | None) -> int:
    return UNMEASURED if time is None else max(0, round(time.total_seconds() * 1000))


def lines(ended: int, token: str, heading: Heading, attempts: Sequence[str]) -> Iterator[bytes]:
    """``token`` is that of the submission's key, and each of ``attempts`` is made by ``figures``."""
    shared = f"{ended}\t{token}\t{_as_json(heading)}"
    for start in range(0, len(attempts), _ATTEMPTS_PER_LINE):
        body = "\t".join([shared, *attempts[start : start + _ATTEMPTS_PER_LINE]]).encode(errors="replace")
        yield start_of(body) + body + b"\n"


@lru_cache(maxsize=256)
def _as_json(heading: Heading) -> str:
    """A list, since the names of the fields would be most of the record, and of the time to read it."""
    fields = encode(heading, complete=True)
    amounts = [fields["requested"][name] or 0 for name in _AMOUNTS]
    fields["is_provisional"] = int(heading.is_provisional)
    return json.dumps([*(fields[name] for name in _FIELDS), *map(int, amounts)], separators=(",", ":"))


def parse_heading(text: bytes) -> Heading:
    """Raises ``ValueError`` for anything else."""
    values = decode(list[str | int], json.loads(text))
    amounts = {name: each or None for name, each in zip(_AMOUNTS, values[len(_FIELDS) :], strict=True)}
    return decode(Heading, {**dict(zip(_FIELDS, values, strict=False)), "requested": amounts})


def start_of(body: bytes) -> bytes:
    """The version and the checksum. It always has the same length."""
    return b"%d\t%08x\t" % (VERSION, zlib.crc32(body))
