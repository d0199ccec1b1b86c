"""Sort a file by splitting it until the parts are small. The jobs decide how large the tree gets."""

import merge_sort_jobs
from airflow.sdk import DAG

from airflow_provider_batch import JobTree

with DAG("batch_merge_sort", params={"conn_id": "batch_local"}, tags=["batch"], doc_md=__doc__) as dag:
    JobTree(
        group_id="sort",
        conn_id="{{ params.conn_id }}",
        root=merge_sort_jobs.sort_and_check,
        args=[100_000],
        waves=3,  # the first three levels get a row for each job; `finish` runs the rest
        max_cpus=8,
        node_retries=1,
        memory="200M",
    )
