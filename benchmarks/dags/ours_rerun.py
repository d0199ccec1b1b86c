import os

from airflow.sdk import DAG, task

from airflow_provider_batch import BatchArrayOperator, BatchJobOperator, cluster_file

SAMPLES = 1000
DIRECTORY = os.environ["AIRFLOW_HOME"] + "/rerun"

with DAG("ours_rerun", default_args={"conn_id": "bench", "reuse": True}):
    samples = [cluster_file(f"{DIRECTORY}/samples/{number}") for number in range(SAMPLES)]
    upper = BatchArrayOperator(
        task_id="upper", items=samples, command='tr a-z A-Z < "$BATCH_ITEM" > out', produces="out"
    )
    size = BatchArrayOperator(task_id="size", items=upper.output, command='wc -c < "$BATCH_ITEM" > out', produces="out")
    BatchJobOperator(task_id="merge", command=["bash", "-c", 'cat "$@" > all', "merge", size.output], produces="all")

with DAG("three_empty_tasks"):

    @task
    def nothing(_=None):
        return 0

    nothing(nothing(nothing()))
