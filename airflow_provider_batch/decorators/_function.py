"""How a decorated function is called: what fills each of its parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any

from airflow_provider_batch._airflow.compat import (
    KNOWN_CONTEXT_KEYS,
    DecoratedOperator,
    TaskDecorator,
    task_decorator_factory,
)
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._staging.python.airflow_names import check_own_names
from airflow_provider_batch.operators import _python
from airflow_provider_batch.operators._job import BaseJobOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_batch._model.spec import JobSpec
    from airflow_provider_batch._staging.python.shipment import Shipment

# What ``**context`` gets. The others are Airflow's objects, or may change between tries, which would make another job.
_PLAIN_CONTEXT = (
    *("ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz", "run_id", "task_instance_key_str", "params"),
    *("logical_date", "data_interval_start", "data_interval_end", "partition_key", "partition_date"),
)


class BaseFunctionOperator(DecoratedOperator, BaseJobOperator):
    """
    The arguments of every function, beside those of every job.

    :param python: the interpreter on the cluster, 3.9 or later, as one program or an argv
    :param requirements: packages to run with, as a list or as the path of a requirements file beside the DAG
    """

    template_fields: Sequence[str] = (
        *DecoratedOperator.template_fields,
        *("python", "requirements"),
        *BaseJobOperator.template_fields,
    )

    def __init__(
        self,
        *,
        python: str | Sequence[str] = "python3",
        requirements: str | Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        signature = inspect.signature(python_callable := kwargs.pop("python_callable"))
        self._gets_job = _gets_job(signature, kwargs.get("op_args") or (), kwargs.get("op_kwargs") or {})
        checked: Any = python_callable
        if self._gets_job:  # Airflow would miss it among the arguments
            checked = update_wrapper(partial(python_callable), python_callable)
            checked.__signature__ = signature.replace(parameters=_without_job(signature))
        super().__init__(python_callable=checked, **kwargs)
        self.python_callable = python_callable
        self.python = python
        self.requirements = requirements

    def _shipment(self) -> Shipment:
        return _python.shipment_of(self, self.python_callable)

    def _function_spec(
        self, shipment: Shipment, context: Context, args: Sequence[Any], kwargs: Mapping[str, Any], limit: int
    ) -> JobSpec:
        """As for any task, a parameter named like a context key, such as ``ds`` or ``params``, gets its value."""
        from airflow_provider_batch._runtime.batch_runtime.values import JOB
        from airflow_provider_batch._staging.python.code import function_files, python_command
        from airflow_provider_batch._staging.python.environments import spec_fields

        signature, args = inspect.signature(self.python_callable), list(args)
        names = [each.name for each in signature.parameters.values() if each.kind < each.VAR_POSITIONAL]
        if self._gets_job:
            is_by_place = signature.parameters["job"].kind is inspect.Parameter.POSITIONAL_ONLY
            if "job" in names[: len(args) + is_by_place]:
                args.insert(names.index("job"), JOB)
            else:
                kwargs = {**kwargs, "job": JOB}
        names = names[: len(args)] + [str(number + 1) for number in range(len(names), len(args))]
        wanted = {each.name for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD}
        has_context = "context" in signature.parameters.keys() - wanted
        extra = [name for name in _PLAIN_CONTEXT if has_context and name not in wanted and name not in kwargs]
        from_context = {name: value for name, value in context.items() if name in {*wanted, *extra} - {*names}}
        files = function_files(
            shipment,
            [shipment.encode(value, f"The argument {name}") for name, value in zip(names, args, strict=True)],
            {
                name: shipment.encode(value, f"The argument {name}")
                for name, value in {**from_context, **kwargs}.items()
            },
            limit,
            extra,
        )
        environment = spec_fields(self.requirements, self.python, self.dag.folder)
        return self._spec(command=python_command(self.python, bool(environment)), files=files, **environment)

    def _returned(self, value: Any) -> Any:
        return _python.for_xcom(value)


def _without_job(signature: inspect.Signature) -> list[inspect.Parameter]:
    return [each for each in signature.parameters.values() if each.name != "job"]


def _gets_job(signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Unless it has a default, or the call is complete as it stands."""
    job = signature.parameters.get("job")
    if (
        job is None
        or job.default is not job.empty
        or job.kind in (job.VAR_POSITIONAL, job.VAR_KEYWORD)
        or "job" in kwargs
    ):
        return False
    with suppress(TypeError):
        given = signature.bind_partial(*args, **kwargs).arguments.keys() | KNOWN_CONTEXT_KEYS
        return any(
            each.name not in given
            and each.default is each.empty
            and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            for each in signature.parameters.values()
        )
    return True


def decorator_for(
    operator: type[BaseFunctionOperator],
    function: Callable[..., Any] | None,
    multiple_outputs: bool | None,
    arguments: Mapping[str, Any],
) -> TaskDecorator:
    factory = task_decorator_factory(multiple_outputs=multiple_outputs, decorated_operator_class=operator, **arguments)

    def decorate(function: Callable[..., Any]) -> Any:
        if not callable(function):
            raise InvalidInput(f"{operator.custom_operator_name} takes its arguments by keyword only.")
        check_own_names(function)
        return factory(function)

    decorator: TaskDecorator = decorate(function) if function else decorate  # type: ignore[assignment]
    return decorator
