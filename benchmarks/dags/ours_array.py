from airflow.sdk import DAG

from airflow_provider_batch import BatchArrayOperator

with DAG("ours_array", render_template_as_native_obj=True):
    BatchArrayOperator(
        task_id="array",
        conn_id="bench",
        items="{{ dag_run.conf.indexes }}",
        command='bash {{ dag_run.conf.script }} "$BATCH_ITEM" > "$BATCH_RESULT"',
    )
