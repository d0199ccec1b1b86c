"""Tasks that the release left unfinished, and how each must end. Jobs count their starts in `~/starts`."""

from dataclasses import dataclass
from datetime import timedelta

from airflow.sdk import DAG

from airflow_provider_batch import BatchArrayOperator, BatchJobOperator, JobTree
from airflow_provider_batch.decorators.batch import batch_task
from tests.released import nodes

SECRET = "a-secret-of-the-sample"
ANSWER = 'echo job >> ~/starts; echo "$TOKEN"; echo 42 > "$BATCH_RESULT"'
FAILS_ONCE = f'{ANSWER}; [ "$(grep -c job ~/starts)" -gt 1 ]'
SQUARE = 'echo $BATCH_ITEM >> ~/starts; echo $((BATCH_ITEM ** 2)) > "$BATCH_RESULT"'
THIRD_FAILS_ONCE = f'{SQUARE}; [ $BATCH_ITEM != 3 ] || [ "$(grep -c 3 ~/starts)" -gt 1 ]'


def double(number):
    import os

    with open(os.path.expanduser("~/starts"), "a") as starts:
        starts.write("job\n")
    return 2 * number


def job(command=ANSWER, **arguments):
    arguments = {"env": {"TOKEN": SECRET}, "memory": "200M", "exit_codes": {3: "skip"}, "retries": 1, **arguments}
    return lambda: BatchJobOperator(task_id="task", command=command, **arguments)


def function():
    return batch_task(double, task_id="task", retries=1)(21)


def array(command=SQUARE, **arguments):
    return lambda: BatchArrayOperator(task_id="task", items=[1, 2, 3], command=command, **arguments)


def tree(**arguments):
    return lambda: JobTree("tree", root=nodes.split, args=[[2, 3]], waves=1, max_cpus=4, **arguments)


@dataclass(frozen=True)
class Case:
    """`starts` are those of both releases together. `error` is a part of what the last try must raise."""

    add_tasks: object
    result: object
    starts: str
    tries: int = 1
    error: str = ""

    def dag(self):
        with DAG("sample", default_args={"conn_id": "sample"}) as dag:
            self.add_tasks()
        return dag

    def check(self, run, root):
        row, starts = run.row, root / "starts"
        assert (row.state, row.try_number) == ("failed" if self.error else "success", self.tries), row.error
        assert self.error in (row.error or "")
        assert row.xcoms.get("return_value") == self.result
        assert sorted(starts.read_text().split() if starts.exists() else []) == sorted(self.starts.split())


WHOLE_TREE = "split square2 square3 square3 total"
CASES = {
    "job_queued": Case(job(execution_timeout=timedelta(hours=1)), 42, "job"),
    "job_ended": Case(job(), 42, "job"),
    "job_timed_out": Case(job(execution_timeout=timedelta(seconds=1), retries=0), None, "", error="TaskTimeout"),
    "job_refused": Case(job(), 42, "job"),
    "job_not_recorded": Case(job(), 42, "job", tries=2),
    "job_to_adopt": Case(job(), 42, "job", tries=2),
    "job_failed": Case(job(FAILS_ONCE), 42, "job job", tries=2),
    "job_resubmitted": Case(job(FAILS_ONCE), 42, "job job"),
    "function_to_adopt": Case(function, 42, "job", tries=2),
    "array_retrying": Case(array(THIRD_FAILS_ONCE, item_retries=1), [1, 4, 9], "1 2 3 3"),
    "array_failed": Case(array(THIRD_FAILS_ONCE, retries=1), [1, 4, 9], "1 2 3 3", tries=2),
    "array_refused": Case(array(retries=1), [1, 4, 9], "1 2 3", tries=2),
    "array_cleared": Case(array(max_running=2), [1, 4, 9], "1 2 3", tries=2),
    "array_changed": Case(array(), [1, 4, 9], "1 2 3", tries=2),
    "tree_in_a_wave": Case(tree(), 13, WHOLE_TREE),
    "tree_retrying": Case(tree(), 13, WHOLE_TREE),
    "tree_too_large": Case(tree(max_nodes=2), None, "split", error="max_nodes=2"),
}
