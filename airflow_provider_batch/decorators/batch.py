"""A Python function as a job."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from airflow_provider_batch._airflow.compat import DecoratedOperator, TaskDecorator, task_decorator_factory
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch.operators._job import BaseJobOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_batch._airflow.steps.base import Step
    from airflow_provider_batch._site.site import Site


class BatchFunctionOperator(DecoratedOperator, BaseJobOperator):
    """
    Run a self-contained function on the cluster. Its arguments and its return value cross as JSON.

    :param python: the interpreter there, 3.9 or later, as one program or an argv. It needs nothing installed.
    """

    custom_operator_name = "@task.batch"
    template_fields: Sequence[str] = (*DecoratedOperator.template_fields, "python", *BaseJobOperator.template_fields)

    def __init__(self, *, python: str | Sequence[str] = "python3", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.python = python

    def _step(self, site: Site, context: Context, event: dict[str, Any]) -> Step:
        from airflow_provider_batch._airflow.steps.job import JobStep
        from airflow_provider_batch._model import job_directory
        from airflow_provider_batch._model.result import MAX_RESULT_BYTES
        from airflow_provider_batch._model.units import format_size
        from airflow_provider_batch._staging.python.code import python_command, runtime_files, source_of

        call = json.dumps({**source_of(self.python_callable), **self._arguments(context)})
        if len(call) > MAX_RESULT_BYTES:
            raise InvalidInput(f"The arguments are past the limit of {format_size(MAX_RESULT_BYTES)}. Pass a path.")
        files = {**runtime_files(), job_directory.PYTHON_CALL: call}
        spec = self._spec(command=python_command(self.python), files=files)
        return JobStep(site, context, event, self.deferrable, self.log, spec, self.do_xcom_push)

    def _arguments(self, context: Context) -> dict[str, Any]:
        """As for any task, a parameter named like a context key, such as ``ds`` or ``params``, gets its value."""
        from airflow_provider_batch._runtime.python_job import NotJson, as_json

        signature = inspect.signature(self.python_callable)
        given = signature.bind_partial(*self.op_args, **self.op_kwargs).arguments
        keywords = {
            name: value for name, value in context.items() if name in signature.parameters and name not in given
        }
        names = [each.name for each in signature.parameters.values() if each.kind < each.VAR_POSITIONAL]
        names += [str(number + 1) for number in range(len(names), len(self.op_args))]
        try:
            return {
                "args": [
                    as_json(value, f"The argument {name}") for name, value in zip(names, self.op_args, strict=False)
                ],
                "kwargs": {
                    name: as_json(value, f"The argument {name}")
                    for name, value in {**keywords, **self.op_kwargs}.items()
                },
            }
        except NotJson as error:
            raise InvalidInput(str(error)) from None


def batch_task(
    python_callable: Callable[..., Any] | None = None, multiple_outputs: bool | None = None, **kwargs: Any
) -> TaskDecorator:
    """``@task.batch``. It takes ``python`` and every argument of a job."""
    return task_decorator_factory(
        python_callable=python_callable,
        multiple_outputs=multiple_outputs,
        decorated_operator_class=BatchFunctionOperator,
        **kwargs,
    )
