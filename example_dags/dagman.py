"""Run an HTCondor DAG file under DAGMan. A retry runs only the nodes that are not done."""

from airflow.sdk import DAG

from airflow_provider_batch import HTCondorDagOperator

with DAG("batch_dagman", params={"conn_id": "htcondor_default"}, tags=["batch"], doc_md=__doc__) as dag:
    HTCondorDagOperator(
        task_id="diamond",
        conn_id="{{ params.conn_id }}",
        local_dag_file="jobs/diamond.dag",
        options={"+Campaign": '"example"', "-maxjobs": 2},
        memory="128M",
        retries=1,
    )
