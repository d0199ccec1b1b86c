"""Running a task in this process. Airflow's part is only a place for XComs and for the task's stored state."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping
from datetime import datetime, timezone
from types import SimpleNamespace
from typing import Any

from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_batch._airflow import compat
from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch.operators._base import BaseBatchOperator


def run_task(task: Any, *, upstream: Mapping[str, Any] | None = None, **context: Any) -> Any:
    """
    Run one of this provider's tasks to its end, with no Airflow database, and return what it returns.

    Its templates are rendered. It waits in this process, and uses its ``retries`` with no delay between them. If it
    fails, this raises what its last try raised: such as ``JobFailed``, or ``AirflowFailException`` if a retry
    would be futile.

    :param task: an operator, such as ``dag.get_task("align")``, or a call of a ``@task.batch`` function
    :param upstream: by task id, what the tasks that it takes values from have returned
    :param context: values for its templates, such as ``ds="2026-01-31"``. It has ``params``, ``run_id``, ``dag``,
        ``task`` and ``ti``, and ``logical_date`` and ``ds`` for now.
    """
    operator = getattr(task, "operator", task)
    if not isinstance(operator, BaseBatchOperator):
        raise InvalidInput(
            f"run_task takes one task of this provider, and no {type(operator).__name__}. "
            "For a mapped task or a whole DAG, use dag.test()."
        )
    now = context.get("logical_date") or datetime.now(timezone.utc)
    run = SimpleNamespace(run_id=context.get("run_id") or f"test-{uuid.uuid4().hex[:8]}", clear_number=0)
    context = {"dag": operator.get_dag(), "run_id": run.run_id, "logical_date": now, "ds": f"{now:%Y-%m-%d}", **context}
    context["params"] = {**operator.params, **context.get("params", {})}
    instance = TaskInstance(operator, run, upstream or {})
    while True:
        try:
            this_try = instance.next_try()
            this_try.deferrable = False
            return instance.execute(this_try, context)
        except AirflowFailException:
            raise
        except BatchError:
            if instance.try_number > instance.max_tries:
                raise


class TaskInstance:
    """As much of Airflow's as our operators use."""

    map_index = -1

    def __init__(self, operator: Any, dag_run: Any, upstream: Mapping[str, Any]) -> None:
        self.operator = self.task = operator
        self._run, self._upstream = dag_run, upstream
        self.dag_id, self.run_id, self.task_id = operator.dag_id, dag_run.run_id, operator.task_id
        self.try_number, self.max_tries = 0, operator.retries or 0
        self.xcoms: dict[str, Any] = {}
        self._store: dict[str, Any] = {}

    def next_try(self) -> Any:
        """The copy of the operator that runs in it."""
        self.try_number, self.xcoms = self.try_number + 1, {}
        return self.operator.prepare_for_execution()

    def execute(self, operator: Any, for_templates: Mapping[str, Any] | None = None) -> Any:
        store = SimpleNamespace(get=self._store.get, set=lambda key, value, **_: self._store.update({key: value}))
        context = {"ti": self, "task_instance": self, "task": operator, "dag_run": self._run, "task_state_store": store}
        if for_templates is not None:
            operator.render_template_fields(context := {**for_templates, **context})
        compat.ExecutorSafeguard.tracker.set(operator)
        return operator.execute(context)

    def xcom_push(self, key: str, value: Any) -> None:
        self.xcoms[key] = json.loads(json.dumps(value))

    def xcom_pull(self, task_ids: str, key: str = "return_value", **_: Any) -> Any:
        if task_ids not in self._upstream:
            raise InvalidInput(
                f"{self.task_id} takes a value from {task_ids}. Give it as upstream={{{task_ids!r}: ...}}."
            )
        return self._upstream[task_ids] if key == "return_value" else self._upstream[task_ids][key]

    def get_task_states(self, task_ids: list[str], **_: Any) -> dict[str, dict[str, str]]:
        return {self.run_id: dict.fromkeys(task_ids, "success")}
