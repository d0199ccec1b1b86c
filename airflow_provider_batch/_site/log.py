"""Where the engine tells a task what happens."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from airflow_provider_batch._model.errors import AccessDenied, Outage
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
            what = "The site denies us access" if isinstance(outage, AccessDenied) else "The site does not answer"
            self._log.warning("%s. Jobs are left alone, and we keep trying. %s", what, outage)
