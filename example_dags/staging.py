"""Send a file from beside the DAG to a job, and bring its report back to the worker."""

import os
import tempfile

from airflow.sdk import DAG

from airflow_provider_batch import BatchJobOperator

REPORTS = os.path.join(tempfile.gettempdir(), "batch-reports")

with DAG("batch_staging", params={"conn_id": "batch_local"}, tags=["batch"], doc_md=__doc__) as dag:
    BatchJobOperator(
        task_id="count_lines",
        conn_id="{{ params.conn_id }}",
        command="wc -l texts/* > lines.txt",
        inputs={"jobs/*.s*": "texts/"},
        outputs={REPORTS + "/{{ run_id }}.txt": "lines.txt"},
    )
