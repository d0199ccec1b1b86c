import tree_nodes
from airflow.sdk import DAG

from airflow_provider_batch import JobTree

with DAG("ours_tree"):
    JobTree(group_id="tree", conn_id="bench", root=tree_nodes.split, args=[tree_nodes.DEPTH], waves=0)
