"""References on Airflow's side: in XComs and asset events, and the slips that DAG authors make with them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from airflow.sdk import AssetAlias, XComArg

from airflow_provider_batch._airflow import compat
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.references import FIELDS, is_reference, references_in

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator, Context


def push_products(context: Context, produces: Any, value: Any, result: Any) -> None:
    """The XComs beside the return value. For an array, each is a list."""
    context["ti"].xcom_push("result", result)
    for key in produces if isinstance(produces, dict) and value is not None else ():
        context["ti"].xcom_push(key, [each and each[key] for each in value] if isinstance(value, list) else value[key])


def attach_to_outlets(task: BaseOperator, context: Context, value: Any, result: Any) -> None:
    assets = [each for each in task.outlets if not isinstance(each, AssetAlias)]
    references: list[Any] = list(references_in([value] if value == result else [value, result])) if assets else []
    if references:
        for asset in assets:
            event = context["outlet_events"][asset]
            event.extra = {**event.extra, "references": references}


def refuse_parts_of_a_reference(task: BaseOperator, context: Context) -> None:
    """Airflow maps over a dict as over its keys and values."""
    if not any(_pairs_in([getattr(task, name) for name in task.template_fields])):
        return
    for each in compat.mapped_over(task.dag.get_task(task.task_id)):
        if is_reference(value := each.resolve(context) if isinstance(each, XComArg) else each):
            raise InvalidInput(
                f"The task is mapped over one reference, {value.get('path')!r}, and so got a key and a value of it. "
                'Map over a list: give produces a list or a glob, such as "*.bam".'
            )


def _pairs_in(value: object) -> Iterator[object]:
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str) and value[0] in FIELDS:
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _pairs_in(each)
