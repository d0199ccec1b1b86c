"""Takes tasks through their steps as Airflow would, by public names alone, so it drives any release."""

import asyncio
import json
import pkgutil
from dataclasses import dataclass, field
from datetime import datetime, timezone
from types import SimpleNamespace
from unittest.mock import patch

from airflow.sdk.bases.operator import ExecutorSafeguard
from airflow.sdk.exceptions import TaskDeferred
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
from airflow.sdk.execution_time.xcom import XCom

RUN_ID = "run"


def _stored(value):
    return json.loads(json.dumps(value))


@dataclass
class Row:
    """What Airflow's database has of a task instance."""

    state: str | None = None
    try_number: int = 0
    max_tries: int = 0
    store: dict = field(default_factory=dict)
    xcoms: dict = field(default_factory=dict)
    trigger: list | None = None
    resume_with: list | None = None
    event: dict | None = None
    error: str | None = None


class Run:
    """One run of a DAG whose tasks form a chain. A mapped task has one row."""

    def __init__(self, dag, rows=None):
        self.dag = dag
        self.rows = rows or {task.task_id: Row(max_tries=task.retries) for task in dag.tasks}
        self.before_saving = lambda entry: None

    @property
    def current(self):
        """The id of the first task that has not succeeded, or else of the last."""
        task_ids = self.dag.task_ids
        return next((each for each in task_ids if self.rows[each].state != "success"), task_ids[-1])

    @property
    def row(self):
        return self.rows[self.current]

    def finish(self):
        while self.row.state not in ("success", "failed"):
            self.step()

    def step(self):
        """One stay of the current task in a worker or in the triggerer."""
        if self.row.state == "deferred":
            asyncio.run(asyncio.wait_for(self.wait(), 120))
        else:
            self.work()

    async def wait(self):
        path, arguments = self.row.trigger
        [event] = [each async for each in pkgutil.resolve_name(path)(**arguments).run()]
        self.row.state, self.row.event = "scheduled", _stored(event.payload)

    def work(self, *, is_stopped=False):
        row, task = self.row, self.dag.get_task(self.current)
        if is_mapped := hasattr(task, "expand_input"):
            [node] = self.rows[self.current.replace("wave", "plan")].xcoms["return_value"]
        operator = task.unmap({"node": node}) if is_mapped else task.prepare_for_execution()
        if row.event is None:
            row.try_number, row.xcoms = row.try_number + 1, {}
        if is_stopped:
            operator.on_kill()
        event, row.state, row.trigger, row.event = row.event, "running", None, None
        context = self._context(operator, row, map_index=0 if is_mapped else -1)
        ExecutorSafeguard.tracker.set(operator)
        try:
            with (
                patch.object(RuntimeTaskInstance, "get_task_states", self._states),
                patch.object(XCom, "get_one", lambda key, **_: row.xcoms.get(key)),
            ):
                if event is None:
                    value = operator.execute(context)
                else:
                    method, arguments = row.resume_with
                    value = operator.resume_execution(method, {**arguments, "event": event}, context)
            row.state, row.xcoms["return_value"] = "success", _stored(value)
        except TaskDeferred as deferral:
            row.state, row.trigger = "deferred", _stored(deferral.trigger.serialize())
            row.resume_with = [deferral.method_name, _stored(deferral.kwargs or {})]
        except BaseException as error:  # Airflow's time-out is no Exception
            row.error = f"{type(error).__name__}: {error}"
            row.state = "failed" if row.try_number > row.max_tries else "up_for_retry"

    def _context(self, operator, row, map_index):
        def save(key, value, retention=None):
            self.before_saving(value)
            row.store[key] = _stored(value)

        ti = SimpleNamespace(
            id=f"{operator.task_id}-{row.try_number}",
            dag_id=self.dag.dag_id,
            run_id=RUN_ID,
            task_id=operator.task_id,
            map_index=map_index,
            try_number=row.try_number,
            max_tries=row.max_tries,
            start_date=datetime.now(timezone.utc),
            xcom_push=lambda key, value: row.xcoms.update({key: _stored(value)}),
            xcom_pull=lambda task_ids, **_: self.rows[task_ids].xcoms.get("return_value"),
            get_task_states=self._states,
        )
        store, dag_run = SimpleNamespace(get=row.store.get, set=save), SimpleNamespace(clear_number=0)
        return {"ti": ti, "task": operator, "dag": self.dag, "dag_run": dag_run, "task_state_store": store}

    def _states(self, dag_id, map_index=None, task_ids=(), run_ids=()):
        return {RUN_ID: {each: self.rows[each].state for each in task_ids}}
