import tree_nodes
from airflow.sdk import DAG, task

from airflow_provider_batch import BatchArrayOperator, JobTree

DIRECTORY = "{{ dag_run.conf.directory }}"
SHARED = {"conn_id": "{{ dag_run.conf.conn_id }}"}

with DAG("deep_tree", default_args={**SHARED, "retries": 1}):
    JobTree(
        "tree",
        root=tree_nodes.root,
        args=[DIRECTORY, "{{ dag_run.conf.gate }}"],
        waves=2,
        node_retries=1,
        memory="100M",
    )

with DAG("shallow_tree"):
    ROOT = """
        echo root >> starts; echo '"alone"' > "$BATCH_RESULT"
        [ -e mended ] || echo '{"child": {"command": "echo child >> starts"}}' >> "$BATCH_SPAWN"
    """
    JobTree(group_id="tree", command=ROOT, cwd=DIRECTORY, waves=4, deferrable=False, **SHARED)

with DAG("array_and_functions", default_args=SHARED):

    @task
    def numbers():
        return [1, 2, 3]

    @task.batch(memory="100M")
    def square(number):
        return number**2

    @task.batch(setup="export PATH=/usr/bin", python="python3", deferrable=False)
    def gather(squares, run_id=None):
        import importlib.util

        return {"total": sum(squares), "has_airflow": bool(importlib.util.find_spec("airflow")), "run_id": run_id}

    @task.batch(deferrable=False)
    def raises(name):
        raise KeyError(name)

    @task.batch(retries=1)
    def odd_argument(when):
        pass

    items = numbers()
    gather(square.expand(number=items))
    raises("sample")
    odd_argument([DAG])
    ITEM = 'echo $BATCH_INDEX >> starts; [ $BATCH_INDEX != 1 -o -e mended ] && echo ${BATCH_ITEM}0 > "$BATCH_RESULT"'
    BatchArrayOperator(task_id="array", command=ITEM, items=items, cwd=DIRECTORY)
    BatchArrayOperator(task_id="empty", command="true", items=[])
