"""Where the engine tells a task what happens."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from airflow_provider_batch._model.errors import Outage, TooNew, Unreadable
from airflow_provider_batch._model.secrets import Secrets


class Log(Protocol):
    """A standard or a structlog logger."""

    def info(self, message: str, /, *args: Any) -> Any: ...
    def warning(self, message: str, /, *args: Any) -> Any: ...


def masked(log: Log, secrets: Secrets) -> Log:
    return _MaskedLog(log, secrets) if secrets else log


@dataclass(frozen=True)
class _MaskedLog:
    log: Log
    secrets: Secrets

    def info(self, message: str, /, *args: Any) -> None:
        self.log.info("%s", self.secrets.hide(message % args if args else message))

    def warning(self, message: str, /, *args: Any) -> None:
        self.log.warning("%s", self.secrets.hide(message % args if args else message))


class OutageNotice:
    """Says once that an outage has begun, that one of another kind has taken its place, and that it is over."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._told: type[Outage] | None = None

    @property
    def is_on(self) -> bool:
        return self._told is not None

    def update(self, outage: Outage | None) -> None:
        kind = type(outage) if outage else None
        if kind is self._told:
            return
        self._told = kind
        if outage is None:
            self._log.info("The site answers again")
        else:
            self._log.warning("%s. Jobs are left alone, and we keep trying. %s", outage.headline, outage)


class WarnOnce:
    """For a log that would get the same warning with each of many submissions, and a line for each."""

    def __init__(self, log: Log, most_info: float = math.inf) -> None:
        self._log, self._info_left = log, most_info
        self._given: set[str] = set()

    def info(self, message: str, /, *args: Any) -> None:
        if self._info_left > 0:
            self._info_left -= 1
            self._log.info(message, *args)

    def warning(self, message: str, /, *args: Any) -> None:
        if (text := message % args if args else message) not in self._given:
            self._given.add(text)
            self._log.warning("%s", text)


@contextlib.contextmanager
def unless_damaged(log: Log) -> Iterator[None]:
    """Around the use of something stored that we can do without."""
    try:
        yield
    except TooNew:
        raise
    except Unreadable as error:
        log.warning("%s We go on without it.", error)
