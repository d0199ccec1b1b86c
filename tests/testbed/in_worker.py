"""Our operators on a real backend, waiting in this process."""

import itertools

from airflow.sdk import DAG

from airflow_provider_batch import BatchArrayOperator, BatchJobOperator, JobTree
from airflow_provider_batch.testing._task import TaskInstance
from tests.testbed.trees import Transcript

_run_numbers = itertools.count(1)


class Row(TaskInstance):
    """Each call of ``run`` is a try."""

    def __init__(self, operator, run):
        super().__init__(operator, run, {})

    @property
    def value(self):
        return self.xcoms["return_value"]

    @property
    def was_reused(self):
        return bool(self.xcoms["job"]["reused_from"])

    def run(self):
        operator, self.log = self.next_try(), Transcript()
        object.__setattr__(operator, "__class__", type(type(operator).__name__, (type(operator),), {"log": self.log}))
        self.xcom_push("return_value", self.execute(operator))
        return self

    def clear(self):
        self.max_tries = self.try_number + self.operator.retries
        return self.run()

    def xcom_pull(self, task_ids, **_):
        return self._run.rows[task_ids].value


class Run:
    """A DAG run. Each method adds a task, runs its first try, and returns its row; ``rows`` has those that raised."""

    clear_number = 0

    def __init__(self, conn_id, dag_id="dag", **default_args):
        self.run_id, self.rows = f"run-{next(_run_numbers)}", {}
        self.dag = DAG(dag_id, default_args={"conn_id": conn_id, "deferrable": False, **default_args})

    def task(self, operator):
        self.rows[operator.task_id] = row = Row(operator, self)
        return row.run()

    def job(self, task_id, command=None, *, operator=BatchJobOperator, **arguments):
        return self.task(operator(task_id=task_id, command=command, dag=self.dag, **arguments))

    def array(self, task_id, command, items, **arguments):
        return self.job(task_id, command, operator=BatchArrayOperator, items=items, **arguments)

    def call(self, decorator, function, *arguments, **keywords):
        """``decorator`` is such as ``task.batch(reuse=True)``."""
        with self.dag:
            return self.task(decorator(function)(*arguments, **keywords).operator)

    def tree(self, group_id, **arguments):
        JobTree(group_id, waves=0, dag=self.dag, **arguments)
        self.task(self.dag.get_task(f"{group_id}.start"))
        return self.task(self.dag.get_task(f"{group_id}.finish"))
