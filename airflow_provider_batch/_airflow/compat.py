"""
What tasks and triggers need of Airflow beyond its public interface. Any release of Airflow may move these.

Each name is imported when it is first asked for, so a process pays only for what it uses.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any


def on_first_use(exports: Mapping[str, Sequence[str]]) -> Callable[[str], Any]:
    """A module's ``__getattr__``, from the names that it takes from each other module."""
    modules = {name: module for module, names in exports.items() for name in names}

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(name)
        return getattr(import_module(modules[name]), name)

    return load


if TYPE_CHECKING:
    from airflow.sdk.bases.decorator import DecoratedOperator, TaskDecorator, task_decorator_factory
    from airflow.sdk.bases.operator import ExecutorSafeguard
    from airflow.sdk.definitions.context import KNOWN_CONTEXT_KEYS
    from airflow.sdk.exceptions import DownstreamTasksSkipped
    from airflow.sdk.execution_time.context import NEVER_EXPIRE, context_to_airflow_vars
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
    from airflow.sdk.execution_time.xcom import XCom
else:
    __getattr__ = on_first_use(
        {
            "airflow.sdk.bases.decorator": ("DecoratedOperator", "TaskDecorator", "task_decorator_factory"),
            "airflow.sdk.bases.operator": ("ExecutorSafeguard",),
            "airflow.sdk.definitions.context": ("KNOWN_CONTEXT_KEYS",),
            "airflow.sdk.exceptions": ("DownstreamTasksSkipped",),
            "airflow.sdk.execution_time.context": ("NEVER_EXPIRE", "context_to_airflow_vars"),
            "airflow.sdk.execution_time.task_runner": ("RuntimeTaskInstance",),
            "airflow.sdk.execution_time.xcom": ("XCom",),
        }
    )


def metrics_sink() -> Any:
    """Sends wherever Airflow's ``[metrics]`` section sends its own."""
    from airflow.sdk.observability import stats

    return stats


def masked_secrets() -> list[str]:
    """Those that Airflow hides in this process's logs."""
    from airflow.sdk._shared.secrets_masker import _secrets_masker

    return [re.sub(r"\\(.)", r"\1", pattern, flags=re.DOTALL) for pattern in _secrets_masker().patterns]


def return_nothing_to_map_over(ti: Any) -> None:
    """For a task that ends by raising, whose return value Airflow would not record."""
    from airflow.sdk.execution_time.xcom import XCom

    XCom.set(XCom.XCOM_RETURN_KEY, [], dag_id=ti.dag_id, task_id=ti.task_id, run_id=ti.run_id, _mapped_length=0)


def is_lazy_list(value: object) -> bool:
    """A mapped task's outputs. Each item costs a call to Airflow, and a slice costs one for all."""
    from airflow.sdk.execution_time.lazy_sequence import LazyXComSequence

    return isinstance(value, LazyXComSequence)


def mapped_over(task: Any) -> Iterator[Any]:
    """What a task of the DAG, or a group around it, is expanded over: each a list, a dict or an XComArg."""
    inputs = [group._expand_input for group in task.iter_mapped_task_groups()]
    inputs += [task._get_specified_expand_input()] if task.is_mapped else []
    return (each for given in inputs if isinstance(given.value, dict) for each in given.value.values())


def differs_by_row(task: Any, argument: str) -> bool:
    """Whether each row of a mapped task of the DAG gets its own value of this argument."""
    from airflow.sdk import XComArg
    from airflow.sdk.definitions._internal.expandinput import MappedArgument

    if task.is_mapped:
        return argument not in task.partial_kwargs or argument in _names_in(task.expand_input.value)
    given = getattr(task, argument)
    upstream = given.iter_references() if isinstance(given, XComArg) else ()
    return isinstance(given, MappedArgument) or any(each.get_closest_mapped_task_group() for each, _ in upstream)


def _names_in(expanded: object) -> Iterable[str]:
    return expanded if isinstance(expanded, dict) else ()
