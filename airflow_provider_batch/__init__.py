"""Run work on Slurm, HTCondor and other batch schedulers from Apache Airflow."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_provider_batch._model.errors import BatchError as BatchError
    from airflow_provider_batch._model.errors import InvalidInput as InvalidInput
    from airflow_provider_batch._model.errors import JobCancelled as JobCancelled
    from airflow_provider_batch._model.errors import JobFailed as JobFailed
    from airflow_provider_batch._model.errors import JobLost as JobLost
    from airflow_provider_batch._model.errors import Outage as Outage
    from airflow_provider_batch._model.errors import SubmitRefused as SubmitRefused
    from airflow_provider_batch._model.references import cluster_file as cluster_file
    from airflow_provider_batch._model.spec import JobSpec as JobSpec
    from airflow_provider_batch._model.status import ActionResult as ActionResult
    from airflow_provider_batch._model.status import Cause as Cause
    from airflow_provider_batch._model.status import JobStatus as JobStatus
    from airflow_provider_batch._model.status import ResubmitResult as ResubmitResult
    from airflow_provider_batch._model.status import State as State
    from airflow_provider_batch.hooks.batch import BatchHook as BatchHook
    from airflow_provider_batch.hooks.htcondor import HTCondorHook as HTCondorHook
    from airflow_provider_batch.hooks.local import LocalHook as LocalHook
    from airflow_provider_batch.hooks.slurm import SlurmHook as SlurmHook
    from airflow_provider_batch.operators.array import BatchArrayOperator as BatchArrayOperator
    from airflow_provider_batch.operators.batch import BatchJobOperator as BatchJobOperator
    from airflow_provider_batch.operators.htcondor import HTCondorDagOperator as HTCondorDagOperator
    from airflow_provider_batch.operators.htcondor import HTCondorJobOperator as HTCondorJobOperator
    from airflow_provider_batch.operators.slurm import SlurmJobOperator as SlurmJobOperator
    from airflow_provider_batch.operators.tree import JobTree as JobTree
    from airflow_provider_batch.sensors.batch import BatchJobSensor as BatchJobSensor

__version__ = "0.1.0"

# Imported on first use, because Airflow parses a DAG file again for each step of each task.
_EXPORTS = {
    "_model.errors": ("BatchError", "InvalidInput", "JobCancelled", "JobFailed", "JobLost", "Outage", "SubmitRefused"),
    "_model.references": ("cluster_file",),
    "_model.spec": ("JobSpec",),
    "_model.status": ("ActionResult", "Cause", "JobStatus", "ResubmitResult", "State"),
    "hooks.batch": ("BatchHook",),
    "hooks.htcondor": ("HTCondorHook",),
    "hooks.local": ("LocalHook",),
    "hooks.slurm": ("SlurmHook",),
    "operators.array": ("BatchArrayOperator",),
    "operators.tree": ("JobTree",),
    "operators.batch": ("BatchJobOperator",),
    "operators.htcondor": ("HTCondorDagOperator", "HTCondorJobOperator"),
    "operators.slurm": ("SlurmJobOperator",),
    "sensors.batch": ("BatchJobSensor",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
