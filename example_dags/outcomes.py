"""One task for each way in which a job can end. Two of them fail on purpose: read their logs."""

from airflow.sdk import DAG, task

from airflow_provider_batch import BatchHook, BatchJobOperator, BatchJobSensor, JobSpec

with DAG(
    "batch_outcomes",
    params={"conn_id": "batch_local"},
    default_args={"conn_id": "{{ params.conn_id }}"},
    tags=["batch"],
    doc_md=__doc__,
) as dag:
    BatchJobOperator(task_id="succeeds", command='echo "Hello from $HOSTNAME"; echo 42 > "$BATCH_RESULT"')
    BatchJobOperator(task_id="skips", command="echo 'No new data'; exit 99", exit_codes={99: "skip"})
    BatchJobOperator(task_id="fails", command="echo 'Reference genome not found' >&2; exit 3")
    BatchJobOperator(task_id="stays_held", command="true", options={"hold": True}, held_timeout="5s")

    @task
    def submit_elsewhere(params):
        return BatchHook(params["conn_id"]).submit(JobSpec(command="sleep 2"))["job_id"]

    BatchJobSensor(task_id="watches", job_ids=[submit_elsewhere()])
