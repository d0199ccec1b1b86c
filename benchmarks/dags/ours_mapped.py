from airflow.sdk import DAG

from airflow_provider_batch import BatchJobOperator

with DAG("ours_mapped"):
    commands = [f'echo {number} > "$BATCH_RESULT"' for number in range(100)]
    BatchJobOperator.partial(task_id="job", conn_id="bench").expand(command=commands)
