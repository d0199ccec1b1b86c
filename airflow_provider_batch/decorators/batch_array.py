"""A Python function, called for each item of a list."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_provider_batch._airflow.compat import TaskDecorator
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch.decorators._function import BaseFunctionOperator, decorator_for
from airflow_provider_batch.operators.array import BaseArrayOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_batch._airflow.steps.base import Step
    from airflow_provider_batch._site.site import Site

_LEAST_SHARE = 1024  # a reference to a pickle would save little below that


class BatchFunctionArrayOperator(BaseFunctionOperator, BaseArrayOperator):
    """Call a function once for each item of its first argument, and return the results in order."""

    custom_operator_name = "@task.batch_array"
    template_fields: Sequence[str] = (*BaseFunctionOperator.template_fields, "max_running", "pilots")

    def _step(self, site: Site, context: Context, event: dict[str, Any]) -> Step:
        from airflow_provider_batch._runtime.batch_runtime.results import NODE_LIMIT
        from airflow_provider_batch._runtime.batch_runtime.values import ITEM
        from airflow_provider_batch._tree.state import MAX_ARRAY_RESULT_BYTES

        args, kwargs = list(self.op_args), dict(self.op_kwargs)
        names = [
            name for name in inspect.signature(self.python_callable).parameters if name != "job" or not self._gets_job
        ]
        if args:
            items, args[0] = args[0], ITEM
        elif names and names[0] in kwargs:
            items, kwargs[names[0]] = kwargs[names[0]], ITEM
        else:
            raise InvalidInput(f"Call {self.python_callable.__name__} with a list of items as its first argument.")
        shipment, count = self._shipment(), 1
        if isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping | set | frozenset):
            items = [shipment.encode(item, f"items[{index}]") for index, item in enumerate(items)]
            count = len(items)
        # No item knows what the others return, so each has an equal share of what they may return together.
        limit = min(NODE_LIMIT, max(_LEAST_SHARE, MAX_ARRAY_RESULT_BYTES // max(count, 1)))
        spec = self._function_spec(shipment, context, args, kwargs, limit)
        return self._array_step(site, context, event, spec, items)


def batch_array_task(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> TaskDecorator:
    """
    ``@task.batch_array``: call the function once for each item of a list, and return the results in order.

    Give the list as the first argument. Each call gets one item in its place, and the other arguments as they are.

    :param python_callable: the function, which Airflow passes when this is used as a decorator
    :param kwargs: ``python``, ``requirements``, and every argument of an array or a job
    """
    if kwargs.pop("multiple_outputs", None):
        raise InvalidInput("multiple_outputs cannot be used with @task.batch_array, which returns a list.")
    return decorator_for(BatchFunctionArrayOperator, python_callable, False, kwargs)
