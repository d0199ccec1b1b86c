import tree_nodes
from airflow.sdk import DAG

from airflow_provider_batch import JobTree

QUEUE_SECONDS = 20

# The pilots have the node's 16 CPUs, as the jobs do.
for dag_id, pilots in {"queued_tree": None, "queued_tree_in_pilots": {"jobs": 4, "slots": 4}}.items():
    with DAG(dag_id):
        JobTree(
            group_id="tree",
            conn_id="bench",
            root=tree_nodes.split,
            args=[tree_nodes.DEPTH],
            waves=0,
            options={"begin": f"now+{QUEUE_SECONDS}"},
            pilots=pilots,
        )
