"""The tasks inside a ``JobTree``."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from airflow_provider_batch._airflow import compat
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch.operators import _python
from airflow_provider_batch.operators._base import BaseBatchOperator
from airflow_provider_batch.operators._job import BaseJobOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_batch._airflow.steps.base import Step
    from airflow_provider_batch._site.site import Site
    from airflow_provider_batch._tree.start import TreeStart

Root = Callable[..., Any]


class _TreeStartOperator(BaseJobOperator):
    """A task that knows all of the tree's arguments."""

    template_fields: Sequence[str] = (
        "command",
        "root_args",
        "root_kwargs",
        "requirements",
        *BaseJobOperator.template_fields,
    )

    def __init__(
        self,
        *,
        root: Root | None,
        command: str | Sequence[Any] | None,
        root_args: Any,
        root_kwargs: Any,
        limits: Mapping[str, Any],
        requirements: str | Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.root = root
        self.command = command
        self.root_args = root_args
        self.root_kwargs = root_kwargs
        self.limits = limits
        self.requirements = requirements

    def _tree_start(self) -> TreeStart:
        from airflow_provider_batch._staging.python.environments import spec_fields
        from airflow_provider_batch._tree.definition import Definition
        from airflow_provider_batch._tree.spawn import parse_work
        from airflow_provider_batch._tree.start import TreeStart

        modules: dict[str, str]
        if self.root is None:
            work, modules = {"command": self._spec(command=self.command).command}, {}
        else:
            work, modules = self._root_work(self.root_args, self.root_kwargs)
        environment = spec_fields(self.requirements, self.limits["python"], self.dag.folder)
        definition = Definition(self._spec(command="true", **environment).to_json(), **self.limits)
        return TreeStart(definition, {"event": "root", "work": parse_work(work)}, modules)

    def _root_work(self, args: Any, kwargs: Any) -> tuple[dict[str, Any], dict[str, str]]:
        """The first node's call, and the modules of all nodes."""
        assert self.root
        shipment = _python.shipment_of(self, self.root, is_root=True)
        arguments = {"args": shipment.encode(args or [], "args"), "kwargs": shipment.encode(kwargs or {}, "kwargs")}
        return {"function": shipment.function, **arguments}, shipment.modules()


class JobTreeStartOperator(_TreeStartOperator):
    """Begins a journal, and returns its directory."""

    def _step(self, site: Site, context: Context, event: dict[str, Any]) -> Step:
        from airflow_provider_batch._airflow.steps.tree import StartStep

        return StartStep(site, context, event, self.deferrable, self.log, self._tree_start())


class JobTreePlanOperator(BaseBatchOperator):
    """Returns the nodes of one wave. With none, it skips the ``later`` tasks."""

    def __init__(self, *, start_id: str, wave: int, later: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.start_id = start_id
        self.wave = wave
        self.later = later

    def _step(self, site: Site, context: Context, event: dict[str, Any]) -> Step:
        from airflow_provider_batch._airflow.steps.tree import PlanStep

        directory = _journal_of(self.start_id, context)
        most = conf.getint("core", "max_map_length", fallback=1024)
        return PlanStep(site, context, event, self.deferrable, self.log, directory or "", self.wave, most)

    def _advance(self, context: Context, event: dict[str, Any], *, is_first: bool) -> Any:
        if _journal_of(self.start_id, context) and (nodes := super()._advance(context, event, is_first=is_first)):
            return nodes
        # Skipping all at once takes seconds, where a skip that travels down the waves takes minutes. It reaches
        # no rows left from before a clear, though. The length of 0 removes those.
        compat.return_nothing_to_map_over(context["ti"])
        raise compat.DownstreamTasksSkipped(tasks=list(self.later))


class JobTreeNodeOperator(BaseBatchOperator):
    """One row of a wave: runs one node, with its retries."""

    def __init__(self, *, node: Mapping[str, Any], root: Root | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.node = node
        self.root = root

    def _step(self, site: Site, context: Context, event: dict[str, Any]) -> Step:
        from airflow_provider_batch._airflow.steps.tree import RowStep

        def is_finish_to_come() -> bool:
            return _state_of(f"{self.task_id.rpartition('.')[0]}.finish", context, map_index=-1) is None

        def modules() -> dict[str, str]:
            """The classes of the root's arguments are among them."""
            start: Any = self.dag.get_task(f"{self.task_id.rpartition('.')[0]}.start")
            arguments = start.render_template((start.root_args, start.root_kwargs), context)
            return dict(start._root_work(*arguments)[1]) if self.root else {}

        row = (self.node["journal"], self.node["id"], modules, is_finish_to_come)
        return RowStep(site, context, event, self.deferrable, self.log, *row)


class JobTreeFinishOperator(_TreeStartOperator):
    """Drives whatever remains, and returns the root's result."""

    def __init__(self, *, start_id: str, report_all_logs: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.start_id = start_id
        self.report_all_logs = report_all_logs

    def execute(self, context: Context) -> Any:
        if (state := _state_of(self.start_id, context)) == "skipped":
            raise AirflowSkipException(f"{self.start_id} was skipped")
        if state != "success":
            raise AirflowFailException(f"The tree has not begun, because {self.start_id} is {state}")
        return super().execute(context)

    def _step(self, site: Site, context: Context, event: dict[str, Any]) -> Step:
        from airflow_provider_batch._airflow.steps.tree import FinishStep

        if (directory := _journal_of(self.start_id, context)) is None:
            raise InvalidInput(f"{self.start_id} has named no journal. Clear it, with its downstream tasks.")
        return FinishStep(
            site, context, event, self.deferrable, self.log, self._tree_start(), directory, self.report_all_logs
        )

    def _returned(self, value: Any) -> Any:
        return _python.for_xcom(value)


def _state_of(task_id: str, context: Context, map_index: int | None = None) -> str | None:
    ti = context["ti"]
    map_index = map_index or ti.map_index
    states = ti.get_task_states(dag_id=ti.dag_id, run_ids=[ti.run_id], task_ids=[task_id], map_index=map_index)
    state: str | None = next(iter(states.get(ti.run_id, {}).values()), None)
    return state


def _journal_of(start_id: str, context: Context) -> str | None:
    """These tasks run whatever became of ``start``, whose XCom may be left from before a clear."""
    ti = context["ti"]
    if _state_of(start_id, context) != "success":
        return None
    directory: str | None = ti.xcom_pull(task_ids=start_id, map_indexes=ti.map_index)
    return directory
