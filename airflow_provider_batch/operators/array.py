"""One task for any number of similar jobs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.pilots import Pilots
from airflow_provider_batch._model.references import is_reference
from airflow_provider_batch._model.units import parse_count
from airflow_provider_batch.operators._job import BaseJobOperator, is_template

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_batch._airflow.steps.base import Step
    from airflow_provider_batch._model.spec import JobSpec
    from airflow_provider_batch._site.site import Site


class BaseArrayOperator(BaseJobOperator):
    """
    The arguments of every array, beside those of every job.

    A retry, or a clear after a failure, runs only the items that failed. A clear after success runs all anew.

    :param max_running: how many items may run at once
    :param item_retries: how often a failed item runs again within one try of the task
    :param pilots: run the items in this many jobs, and not in a job each. Or a dict with any of ``jobs``, ``slots``,
        ``walltime`` and ``idle``.
    """

    template_fields: Sequence[str] = ("max_running", "pilots", *BaseJobOperator.template_fields)

    def __init__(
        self,
        *,
        max_running: int | str | None = None,
        item_retries: int = 0,
        pilots: int | str | Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_running = max_running
        self.item_retries = parse_count(item_retries, "item_retries", least=0)
        self.pilots = pilots
        if pilots is not None and not is_template(pilots):
            Pilots.parse(pilots)

    def _array_step(self, site: Site, context: Context, event: dict[str, Any], spec: JobSpec, items: Any) -> Step:
        from airflow_provider_batch._airflow.steps.tree import ArrayStep
        from airflow_provider_batch._tree.definition import Definition
        from airflow_provider_batch._tree.start import TreeStart

        if is_reference(items):
            raise InvalidInput('items must be a list, not one reference. Give produces a glob, such as "*.bam".')
        # A set has no order that would last from one try to the next.
        if isinstance(items, str | bytes | Mapping | set | frozenset) or not isinstance(items, Iterable):
            raise InvalidInput(f"items must be a list, not {type(items).__name__}.")
        max_running = None if self.max_running is None else parse_count(self.max_running, "max_running")
        definition = Definition(
            spec.to_json(),
            True,
            self.item_retries,
            max_running=max_running,
            for_xcom=self.do_xcom_push,
            pilots=Pilots.parse(self.pilots),
        )
        return ArrayStep(site, context, event, self.deferrable, self.log, TreeStart.of_items(definition, items))


class BatchArrayOperator(BaseArrayOperator):
    """
    Run a command once for each item, and return the items' results in order.

    It also takes every argument of an array, such as ``max_running``, and of a job. Resources are those of one item.

    :param command: as for ``BatchJobOperator``. It sees ``$BATCH_ITEM`` and ``$BATCH_INDEX``, which counts from 0.
    :param items: a list, or an upstream task's output. Strings arrive as they are, references as paths, and other
        values as JSON.
    """

    payload_fields = ("command",)
    template_fields: Sequence[str] = (*payload_fields, "items", *BaseArrayOperator.template_fields)

    def __init__(self, *, command: str | Sequence[Any], items: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.command = command
        self.items = items

    def _step(self, site: Site, context: Context, event: dict[str, Any]) -> Step:
        return self._array_step(site, context, event, self._spec(), self.items)
