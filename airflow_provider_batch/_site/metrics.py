"""What we count and time. The top layer says where it goes; ``docs/ui.md`` lists the names."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, Protocol

from airflow_provider_batch._model.judge import GOOD
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.status import Cause, JobStatus, State


class Sink(Protocol):
    def incr(self, stat: str, count: int, *, tags: dict[str, Any]) -> None: ...
    def timing(self, stat: str, dt: timedelta, *, tags: dict[str, Any]) -> None: ...


class Metrics:
    """Of one connection. Without a ``sink`` it reports nothing."""

    def __init__(self, settings: Settings) -> None:
        self._tags = {"conn_id": settings.conn_id, "scheduler": settings.conn_type}
        self.sink: Sink | None = None

    def submitted(self, jobs: int) -> None:
        self._count("submissions", 1)
        self._count("jobs_submitted", jobs)

    def ended(self, status: JobStatus, verdict: Verdict) -> None:
        """Counted as ``succeeded`` for whatever ``exit_codes`` accepts; otherwise under the cause, or ``lost``."""
        # Plain StatsD has no tags, so the outcome is part of the name.
        has_saved = verdict is Verdict.CONTINUE and status.cause is Cause.EXIT
        otherwise = "checkpointed" if has_saved else status.cause or status.state
        self._count(f"outcomes.{State.SUCCEEDED if verdict in GOOD else otherwise}", 1)
        if status.usage.queue_time is not None:
            self._time("queue_time", status.usage.queue_time)

    @contextlib.contextmanager
    def polling(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except Exception:
            self.poll_failed()
            raise
        finally:
            self._time("poll_duration", timedelta(seconds=time.monotonic() - began))

    def poll_failed(self) -> None:
        self._count("poll_errors", 1)

    def _count(self, name: str, count: int) -> None:
        if self.sink is not None:
            self.sink.incr(f"batch.{name}", count, tags=self._tags)

    def _time(self, name: str, duration: timedelta) -> None:
        if self.sink is not None:
            self.sink.timing(f"batch.{name}", duration, tags=self._tags)
