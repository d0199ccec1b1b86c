"""Work that outlasts one job: what its author asks for, and when a chain of jobs goes on. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import check_names, parse_line
from airflow_provider_batch._model.status import NO_USAGE, Cause, JobStatus, Usage
from airflow_provider_batch._model.units import format_duration, parse_count, parse_duration

# Those that a program can catch, and that do not also come by themselves.
SIGNALS = ("USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "ALRM", "XCPU")
MOST_IDLE_LINKS = 3
_MOST_RESTARTS = 3
_FIRST_CODE_OF_THE_SHELL = 125


@dataclass(frozen=True)
class Checkpoint:
    """The argument ``checkpoint``."""

    signal: str = "USR1"
    before: timedelta = timedelta(minutes=2)
    exit_code: int = 85
    max_continuations: int = 100
    directory: str | None = None

    @classmethod
    def parse(cls, given: object) -> Checkpoint | None:
        if given is None or isinstance(given, bool):
            return cls() if given else None
        if not isinstance(given, Mapping):
            raise InvalidInput(f'checkpoint must be True or a dict, such as {{"before": "5m"}}, not {given!r}.')
        check_names(given, [each.name for each in fields(cls)], "checkpoint key")
        values = vars(cls()) | {name: value for name, value in given.items() if value is not None}
        return cls(
            _parse_signal(values["signal"]),
            parse_duration(values["before"], "checkpoint['before']"),
            _parse_exit_code(values["exit_code"]),
            parse_count(values["max_continuations"], "checkpoint['max_continuations']", least=0),
            None if values["directory"] is None else _parse_directory(values["directory"]),
        )

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"before": f"{self.before.total_seconds():.0f}s"}

    def check_fits(self, walltime: timedelta | None) -> None:
        if walltime and self.before >= walltime:
            raise InvalidInput(
                f"checkpoint['before'] is {format_duration(self.before)} and the walltime {format_duration(walltime)}, "
                'so each job would be told to stop as it starts. Give less, as in checkpoint={"before": "20s"}.'
            )


def _parse_signal(given: object) -> str:
    name = str(getattr(given, "name", given)).strip().upper().removeprefix("SIG")
    if name not in SIGNALS:
        raise InvalidInput(f"checkpoint['signal']={given!r} is not one of {', '.join(SIGNALS)}.")
    return name


def _parse_exit_code(given: object) -> int:
    if (code := parse_count(given, "checkpoint['exit_code']")) >= _FIRST_CODE_OF_THE_SHELL:
        raise InvalidInput(f"checkpoint['exit_code']={given!r} must be from 1 to 124. Higher codes are the shell's.")
    return code


def _parse_directory(given: object) -> str:
    path = parse_line(given, "checkpoint['directory']")
    if not path.startswith(("/", "~/")):
        raise InvalidInput(f"checkpoint['directory']={path!r} must be a path on the cluster that starts with / or ~/.")
    return path.rstrip("/") or "/"


@dataclass(frozen=True)
class Chain:
    """
    The links that have ended in this try. A start after a requeue counts as one.

    :param idle: how many of the last jobs, in a row, have changed nothing
    :param restarts: how often the work has changed between two of them
    """

    links: int = 0
    idle: int = 0
    usage: Usage = NO_USAGE
    restarts: int = 0

    def restarted(self) -> Chain:
        if self.restarts + 1 >= _MOST_RESTARTS:
            raise InvalidInput(
                f"The work has changed between two jobs {_MOST_RESTARTS} times, and each change starts from an empty "
                "checkpoint. Look for an argument that renders differently each time, or a given file that keeps "
                "changing. checkpoint['directory'] names a directory that is kept whatever changes."
            )
        return replace(self, restarts=self.restarts + 1)


NO_CHAIN = Chain()


@dataclass(frozen=True)
class Link:
    """
    What one job of a chain is given.

    :param directory: the user's own; or ours, in which the subdirectory with the highest number is the checkpoint
    :param number: its ``$BATCH_CONTINUATION``
    """

    directory: str
    is_users: bool = False
    number: int = 0


def chain_after(chain: Chain, ended: JobStatus, checkpoint: Checkpoint, *, has_changed: bool) -> Chain | str:
    """For a job whose verdict is to continue: the chain with it, or why no job follows after all."""
    has_asked = ended.cause is Cause.EXIT and ended.exit_code == checkpoint.exit_code
    links, idle = chain.links + max(1, ended.starts), 0 if has_changed else chain.idle + 1
    if not (has_asked or has_changed):
        return "It is not continued, since it changed nothing in its checkpoint directory."
    if idle >= MOST_IDLE_LINKS:
        return f"It asked to be continued, but {idle} jobs in a row have changed nothing in the checkpoint directory."
    if links > checkpoint.max_continuations:
        return f"It is not continued, since checkpoint['max_continuations'] is {checkpoint.max_continuations}."
    return Chain(links, idle, chain.usage.plus(ended.usage), chain.restarts)
