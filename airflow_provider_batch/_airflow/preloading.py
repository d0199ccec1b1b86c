"""
Loads the core once, in the long-lived Airflow processes that gain from it.

The scheduler forks LocalExecutor's tasks, each step of which would import it anew. In the triggerer, the first trigger
would import it on the event loop.
"""

from __future__ import annotations

import gc
from collections.abc import Sequence
from importlib import import_module

_COMMANDS = ("scheduler", "triggerer")
# None of these imports Airflow, which is itself still loading.
_MODULES = (
    "_jobs.attempts",
    "_admin.foreground",
    "_tree.driver",
    "_tree.lifecycle",
    "_tree.report",
    "_schedulers.slurm.scheduler",
    "_schedulers.slurm.cli",
    "_schedulers.htcondor.scheduler",
    "_schedulers.htcondor.cli",
    "_schedulers.local.scheduler",
)


def preload_for(argv: Sequence[str]) -> None:
    """A listener's ``on_starting`` would be neater, but Airflow refuses ``end_from_trigger`` once there is one."""
    if len(argv) > 1 and argv[1] in _COMMANDS:
        for module in _MODULES:
            import_module(f"airflow_provider_batch.{module}")
        _build_validators()
        if argv[1] == "triggerer":
            # A full collection would stop the event loop for 200 ms, nearly all of it spent on what has been imported.
            gc.collect()
            gc.freeze()


def _build_validators() -> None:
    from airflow_provider_batch._jobs.notes import WatchNotes
    from airflow_provider_batch._model.attempt import Attempt
    from airflow_provider_batch._model.handle import JobHandle
    from airflow_provider_batch._model.key import Owner
    from airflow_provider_batch._model.outcome import Outcome
    from airflow_provider_batch._model.rules import Rules
    from airflow_provider_batch._model.settings import Settings
    from airflow_provider_batch._model.status import JobStatus
    from airflow_provider_batch._model.stored import prepare

    Settings.model_rebuild()
    prepare(Attempt, JobHandle, JobStatus, Outcome, Owner, Rules, WatchNotes)
