"""
Loads the core once, in the long-lived Airflow processes that gain from it.

The scheduler forks LocalExecutor's tasks, each step of which would import it anew. In the triggerer, the first trigger
would import it on the event loop.
"""

from __future__ import annotations

import gc
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from airflow.sdk import conf

_COMMANDS = ("scheduler", "triggerer")
# None of these imports Airflow, which is itself still loading.
_MODULES = (
    "_jobs.attempts",
    "_admin.foreground",
    "_tree.delivery",
    "_tree.driver",
    "_tree.lifecycle",
    "_tree.report",
    "_tree.start",
)


def preload_for(argv: Sequence[str]) -> None:
    """A listener's ``on_starting`` would be neater, but Airflow refuses ``end_from_trigger`` once there is one."""
    command = argv[1] if len(argv) > 1 else None
    if command in _COMMANDS and conf.getboolean("batch", "preload", fallback=True):
        for module in _MODULES:
            import_module(f"airflow_provider_batch.{module}")
        _build_validators()
        _load_schedulers()
    if command == "triggerer" and conf.getboolean("batch", "triggerer_gc_freeze", fallback=False):
        # A full collection would stop the event loop for 200 ms, nearly all of it spent on what has been imported.
        gc.collect()
        gc.freeze()


def _load_schedulers() -> None:
    """Making a site loads its scheduler and the default client, and contacts nothing."""
    from airflow_provider_batch._model.conn_types import installed
    from airflow_provider_batch._model.settings import Settings
    from airflow_provider_batch._site.site import Site

    for conn_type in installed():
        with suppress(Exception):  # it needs an extra, or is broken, which its own connections will say
            Site(Settings.parse({}, conn_id=conn_type, conn_type=conn_type))


def _build_validators() -> None:
    from airflow_provider_batch._jobs.notes import WatchNotes
    from airflow_provider_batch._model.attempt import Attempt
    from airflow_provider_batch._model.handle import JobHandle
    from airflow_provider_batch._model.key import Owner
    from airflow_provider_batch._model.outcome import Outcome
    from airflow_provider_batch._model.rules import Rules
    from airflow_provider_batch._model.status import JobStatus
    from airflow_provider_batch._model.stored import prepare

    prepare(Attempt, JobHandle, JobStatus, Outcome, Owner, Rules, WatchNotes)
