"""
All that a package needs to add a scheduler. Subclass ``CommandScheduler``, and declare it with a ``ConnectionType``.

Each name is imported when it is first used, so a module that only declares a ``ConnectionType`` stays light.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_provider_batch._model.conn_types import ConnectionType as ConnectionType
    from airflow_provider_batch._model.conn_types import Extra as Extra
    from airflow_provider_batch._model.errors import AccessDenied as AccessDenied
    from airflow_provider_batch._model.errors import InvalidInput as InvalidInput
    from airflow_provider_batch._model.errors import Outage as Outage
    from airflow_provider_batch._model.errors import QueueFull as QueueFull
    from airflow_provider_batch._model.errors import SubmitRefused as SubmitRefused
    from airflow_provider_batch._model.handle import JobHandle as JobHandle
    from airflow_provider_batch._model.resources import Resources as Resources
    from airflow_provider_batch._model.settings import Settings as Settings
    from airflow_provider_batch._model.spec import JobSpec as JobSpec
    from airflow_provider_batch._model.status import ActionResult as ActionResult
    from airflow_provider_batch._model.status import Cause as Cause
    from airflow_provider_batch._model.status import Hold as Hold
    from airflow_provider_batch._model.status import JobStatus as JobStatus
    from airflow_provider_batch._model.status import State as State
    from airflow_provider_batch._model.status import Usage as Usage
    from airflow_provider_batch._model.submission import Rendered as Rendered
    from airflow_provider_batch._model.submission import Submission as Submission
    from airflow_provider_batch._schedulers.base import Scheduler as Scheduler
    from airflow_provider_batch._schedulers.base import Snapshot as Snapshot
    from airflow_provider_batch._schedulers.command import Action as Action
    from airflow_provider_batch._schedulers.command import CommandScheduler as CommandScheduler
    from airflow_provider_batch._schedulers.command import Listed as Listed
    from airflow_provider_batch._schedulers.command import Request as Request
    from airflow_provider_batch._transport.base import Transport as Transport
    from airflow_provider_batch._transport.process import Completed as Completed

_EXPORTS = {
    "_model.conn_types": ("ConnectionType", "Extra"),
    "_model.errors": ("AccessDenied", "InvalidInput", "Outage", "QueueFull", "SubmitRefused"),
    "_model.handle": ("JobHandle",),
    "_model.resources": ("Resources",),
    "_model.settings": ("Settings",),
    "_model.spec": ("JobSpec",),
    "_model.status": ("ActionResult", "Cause", "Hold", "JobStatus", "State", "Usage"),
    "_model.submission": ("Rendered", "Submission"),
    "_schedulers.base": ("Scheduler", "Snapshot"),
    "_schedulers.command": ("Action", "CommandScheduler", "Listed", "Request"),
    "_transport.base": ("Transport",),
    "_transport.process": ("Completed",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"airflow_provider_batch.{_MODULES[name]}"), name)
