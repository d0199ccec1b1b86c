"""What a DAG author has said about how a job is to be judged."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import check_names
from airflow_provider_batch._model.status import Word
from airflow_provider_batch._model.units import parse_duration

DEFAULT_HELD_TIMEOUT = timedelta(hours=1)


class Verdict(Word):
    """What a finished job means for its task, from best to worst."""

    SUCCESS = "success"
    SKIP = "skip"
    CONTINUE = "continue"  # from its checkpoint, in a new job
    RETRY = "retry"
    FAIL = "fail"


@dataclass(frozen=True)
class Rules:
    """
    :param exit_codes: first code, last code and verdict; the first match counts
    :param checkpoint: the exit code with which a job asks to be continued, and the signal that warns it
    :param watch_only: the job is someone else's, so never cancel or release it
    """

    exit_codes: tuple[tuple[int, int, Verdict], ...] = ()
    held_timeout: timedelta | None = DEFAULT_HELD_TIMEOUT
    queue_timeout: timedelta | None = None
    wait_when_lost: bool = False
    watch_only: bool = False
    checkpoint: tuple[int, str] | None = None

    @classmethod
    def parse(
        cls,
        *,
        exit_codes: Mapping[Any, str] | None = None,
        held_timeout: object = DEFAULT_HELD_TIMEOUT,
        queue_timeout: object = None,
        on_lost: str = "retry",
    ) -> Rules:
        check_names([on_lost], ("retry", "wait"), "on_lost value")
        check_names((exit_codes or {}).values(), ("success", "skip", "retry", "fail"), "exit_codes value")
        spans = [(*_parse_codes(codes), Verdict(verdict)) for codes, verdict in (exit_codes or {}).items()]
        return cls(
            exit_codes=tuple(sorted(spans, key=lambda span: span[1] - span[0])),  # the narrower entry wins
            held_timeout=None if held_timeout is None else parse_duration(held_timeout, "held_timeout"),
            queue_timeout=None if queue_timeout is None else parse_duration(queue_timeout, "queue_timeout"),
            wait_when_lost=on_lost == "wait",
        )

    def verdict_of_exit(self, exit_code: int) -> Verdict:
        default = Verdict.SUCCESS if exit_code == 0 else Verdict.RETRY
        return next((verdict for first, last, verdict in self.exit_codes if first <= exit_code <= last), default)


def _parse_codes(codes: object) -> tuple[int, int]:
    # Read as text, because Airflow's serialiser turns dict keys into strings.
    text = str(codes).strip()
    if match := re.fullmatch(r"(\d+)(?:-(\d+))?", text):
        first, last = int(match[1]), int(match[2] or match[1])
    elif match := re.fullmatch(r"range\((\d+), (\d+)\)", text):
        first, last = int(match[1]), int(match[2]) - 1
    if not match or not first <= last <= 255:
        raise InvalidInput(f"The exit_codes key {codes!r} is neither a code from 0 to 255 nor a range of them.")
    return first, last
