"""A Python function as a job."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_batch._airflow.compat import TaskDecorator
from airflow_provider_batch.decorators._function import BaseFunctionOperator, decorator_for

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_batch._airflow.steps.base import Step
    from airflow_provider_batch._site.site import Site


class BatchFunctionOperator(BaseFunctionOperator):
    """Run a function on the cluster, with what it needs of its file and of the modules beside it."""

    custom_operator_name = "@task.batch"

    def _step(self, site: Site, context: Context, event: dict[str, Any]) -> Step:
        from airflow_provider_batch._airflow.steps.job import JobStep
        from airflow_provider_batch._model.result import MAX_RESULT_BYTES

        spec = self._function_spec(self._shipment(), context, list(self.op_args), self.op_kwargs, MAX_RESULT_BYTES)
        return JobStep(site, context, event, self.deferrable, self.log, spec, self.do_xcom_push)

    def _advance(self, context: Context, event: dict[str, Any], *, is_first: bool) -> Any:
        from airflow_provider_batch._runtime.batch_runtime.values import REFERENCE, is_tagged

        value = super()._advance(context, event, is_first=is_first)
        is_one_thing = is_tagged(value) or (isinstance(value, dict) and REFERENCE in value)
        if self.multiple_outputs and self.do_xcom_push and is_one_thing and not getattr(self, "produces", None):
            raise AirflowFailException(
                "multiple_outputs, which a return annotation can imply, needs a dict whose keys are strings, and "
                "at most 1,024 of them if it is large. Return one, or give multiple_outputs=False."
            )
        return value


def batch_task(
    python_callable: Callable[..., Any] | None = None, multiple_outputs: bool | None = None, **kwargs: Any
) -> TaskDecorator:
    """
    ``@task.batch``: run the function as a job, and return what it returns.

    Its source goes to the cluster, with the constants, helpers and modules beside the DAG that it uses.

    :param python_callable: the function, which Airflow passes when this is used as a decorator
    :param multiple_outputs: make each key of a returned dict an XCom of its own, as for ``@task``
    :param kwargs: ``python``, ``requirements``, and every argument of a job
    """
    return decorator_for(BatchFunctionOperator, python_callable, multiple_outputs, kwargs)
