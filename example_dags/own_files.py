"""Run an sbatch script and an HTCondor submit file as they are."""

from airflow.sdk import DAG

from airflow_provider_batch import HTCondorJobOperator, SlurmJobOperator

with DAG(
    "batch_own_files",
    params={"slurm": "batch_local", "htcondor": "batch_local"},
    tags=["batch"],
    doc_md=__doc__,
) as dag:
    SlurmJobOperator(task_id="squares", conn_id="{{ params.slurm }}", local_script="jobs/squares.sbatch", args=[10])
    HTCondorJobOperator(
        task_id="greetings",
        conn_id="{{ params.htcondor }}",
        local_submit_file="jobs/greetings.sub",
        macros={"run": "{{ run_id }}"},
    )
