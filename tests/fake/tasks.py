"""
A task's life in Airflow: tries, deferrals, clears and marks, its XComs and its state store.

Templates are not rendered, and ``execution_timeout`` does not interrupt a worker.
"""

import copy
import json
import time
from datetime import datetime, timezone
from types import SimpleNamespace

from airflow.sdk.bases.operator import ExecutorSafeguard
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException, DownstreamTasksSkipped, TaskDeferred
from airflow.sdk.serde import deserialize, serialize

from tests.fake.clock import Process

FINISHED = ("success", "failed", "skipped", "upstream_failed")
_QUEUE_SECONDS = 1
_HEARTBEAT_SECONDS = 5
_HEARTBEAT_TIMEOUT = 300


def _through_database(value):
    return json.loads(json.dumps(serialize(value)))


class Row:
    """One task instance, as Airflow's database has it. ``errors`` has what each failed try raised."""

    def __init__(self, run, task_id, map_index=-1, arguments=None):
        self.run, self.task_id, self.map_index, self._arguments = run, task_id, map_index, arguments
        self._clock, self._triggerer = run.clock, run.triggerer
        self.state, self.try_number, self.max_tries = None, 0, self._retries
        self.xcoms, self.store, self.errors = {}, {}, []
        self.ti = self.worker = self._operator = None
        self._left_over = (None, None)

    @property
    def result(self):
        return self.xcoms.get("return_value")

    @property
    def _retries(self):
        return self.run.dag.get_task(self.task_id).retries or 0

    def begin_try(self):
        self.try_number += 1
        self.ti = TaskInstance(self)
        (self.ti.next_method, self.ti.next_kwargs), self._left_over = self._left_over, (None, None)
        self._schedule()

    def resume(self, method, arguments):
        self.ti.next_method, self.ti.next_kwargs = method, arguments
        self._schedule()

    def clear(self):
        self.run.clear_number += 1
        if not self.worker:
            self.max_tries = self.try_number + self._retries
        elif self.ti:  # Airflow forgets to reset these for a task that is running
            self._left_over = (self.ti.next_method, self.ti.next_kwargs)
        self.mark("restarting" if self.worker else None)

    def mark(self, state):
        ti, self.ti = self.ti, None
        self._triggerer.drop(ti)
        if worker := self.worker:
            self._clock.after(
                _HEARTBEAT_SECONDS, lambda: self.worker is worker and worker.signal(self._operator.on_kill)
            )
        self._settle(state)

    def _settle(self, state):
        self.state = state
        self.run.look_soon()

    def _later(self, seconds, action):
        """Unless the task has moved on by then."""
        before = (self.ti, self.state, self.ti and self.ti.trigger)
        self._clock.after(seconds, lambda: before == (self.ti, self.state, self.ti and self.ti.trigger) and action())

    def _schedule(self):
        self.state = "scheduled"
        self._later(_QUEUE_SECONDS, self._start_worker)

    def _start_worker(self):
        ti, task = self.ti, self.run.dag.get_task(self.task_id)
        operator = self._operator = task.unmap(self._arguments) if self._arguments else task.prepare_for_execution()
        if not ti.next_kwargs:
            ti.start_date = datetime.fromtimestamp(time.time(), timezone.utc)
        if not ti.next_method:
            self.xcoms.clear()
        context = {"ti": ti, "task_instance": ti, "task": operator, "dag": self.run.dag, "dag_run": self.run}
        context["task_state_store"] = SimpleNamespace(get=ti.get_entry, set=ti.set_entry, delete=ti.delete_entry)

        def work():
            ExecutorSafeguard.tracker.set(operator)
            if ti.next_method:
                value = operator.resume_execution(
                    ti.next_method, deserialize(_through_database(ti.next_kwargs)), context
                )
            else:
                value = operator.execute(context)
            if value is not None and operator.do_xcom_push:
                ti.xcom_push("return_value", value)

        self.state = "running"
        self.worker = Process(self._clock, self.task_id, work, lambda worker: self._after_worker(worker, ti))

    def _after_worker(self, worker, ti):
        self.worker, error = None, worker.answer.exception()
        if self.state == "restarting" and worker.is_killed:
            self.state, self._left_over = "up_for_retry", (None, None)
            self._later(self._operator.retry_delay.total_seconds(), self.begin_try)
        elif self.state == "restarting":
            self.max_tries = self.try_number + self._retries
            self._settle(None)
        elif ti is not self.ti:
            self._settle(self.state)
        elif worker.is_killed:
            self._later(_HEARTBEAT_TIMEOUT, lambda: self._fail(TimeoutError("The worker sends no heartbeat")))
        elif isinstance(error, TaskDeferred):
            self._defer(error)
        elif error is None or isinstance(error, DownstreamTasksSkipped):
            self.run.skip(error.tasks if error else ())
            self._settle("success")
        elif isinstance(error, AirflowSkipException):
            self._settle("skipped")
        else:
            self._fail(error)

    def _fail(self, error):
        self.errors.append(error)
        self.ti = None
        if isinstance(error, AirflowFailException) or self.try_number > self.max_tries:
            self._settle("failed")
        else:
            self.state = "up_for_retry"
            self._later(self._operator.retry_delay.total_seconds(), self.begin_try)

    def _defer(self, deferral):
        ti = self.ti = copy.copy(self.ti)  # the same try, but no trigger of an earlier deferral is taken for this one
        path, arguments = deferral.trigger.serialize()
        ti.trigger, ti.trigger_timeout = (path, _through_database(arguments)), None
        ti.next_method, ti.next_kwargs = deferral.method_name, deferral.kwargs or {}
        self.state = "deferred"
        self._triggerer.add(ti)
        if deferral.timeout is not None:
            ti.trigger_timeout = self._clock.now + deferral.timeout.total_seconds()
            self._later(deferral.timeout.total_seconds() + 1, self.time_out)

    def time_out(self):
        self._triggerer.drop(self.ti)
        self.resume("__fail__", {"error": "Trigger timeout"})


class TaskInstance:
    """One try, as a worker or a trigger sees it."""

    def __init__(self, row):
        self.row, self._run = row, row.run
        self.dag_id, self.run_id = row.run.dag.dag_id, row.run.run_id
        self.task_id, self.map_index = row.task_id, row.map_index
        self.try_number, self.max_tries = row.try_number, row.max_tries
        self.id = f"{self.dag_id}/{self.run_id}/{self.task_id}/{self.map_index}/{self.try_number}"
        self.start_date = self.next_method = self.next_kwargs = self.trigger = self.trigger_timeout = None

    def xcom_push(self, key, value):
        with self._run.calls.around("xcom"):
            self.row.xcoms[key] = deserialize(_through_database(value))

    def xcom_pull(self, task_ids, key="return_value", map_indexes=-1):
        return self._run.row(task_ids, map_indexes).xcoms.get(key)

    def get_task_states(self, dag_id, map_index=None, task_ids=(), run_ids=()):
        return self._run.task_states(map_index, task_ids)

    def get_entry(self, key, default=None):
        return json.loads(self._store()[key]) if key in self._store() else default

    def set_entry(self, key, value, retention=None):
        with self._run.calls.around("store"):
            self._store()[key] = json.dumps(value)

    def delete_entry(self, key):
        with self._run.calls.around("store"):
            self._store().pop(key, None)

    def _store(self):
        if self.row.try_number != self.try_number or self.row.state in (None, "restarting"):
            raise RuntimeError("Airflow no longer knows this try")
        return self.row.store
