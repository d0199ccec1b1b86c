"""
For tests. DAG authors use ``fake_cluster`` and ``run_task``; authors of a scheduler use ``SchedulerContract``.

Only ``SchedulerContract`` and ``Backend`` need pytest.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_provider_batch.testing._backend import Backend as Backend
    from airflow_provider_batch.testing._cluster import FakeCluster as FakeCluster
    from airflow_provider_batch.testing._connections import fake_cluster as fake_cluster
    from airflow_provider_batch.testing._contract import SchedulerContract as SchedulerContract
    from airflow_provider_batch.testing._scheduler import FakeScheduler as FakeScheduler
    from airflow_provider_batch.testing._task import run_task as run_task

_MODULES = {
    "Backend": "_backend",
    "FakeCluster": "_cluster",
    "FakeScheduler": "_scheduler",
    "SchedulerContract": "_contract",
    "fake_cluster": "_connections",
    "run_task": "_task",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = f"{__name__}.{_MODULES[name]}"
    if name == "SchedulerContract":  # so that a failed assertion shows its values
        import_module("pytest").register_assert_rewrite(module)
    return getattr(import_module(module), name)
