"""
Renews an HTCondor connection's X.509 proxy every six hours, and hands it to the connection's unfinished jobs.

Tasks that wait for their jobs do this by themselves. This is for jobs that nobody waits for.
"""

from datetime import timedelta

from airflow.sdk import DAG, task

from airflow_provider_batch import BatchHook

with DAG(
    "batch_renew_proxy",
    schedule=timedelta(hours=6),
    is_paused_upon_creation=True,
    params={"conn_id": "htcondor_default"},
    tags=["batch"],
    doc_md=__doc__,
) as dag:

    @task
    def renew(params):
        hook = BatchHook(params["conn_id"])
        for result in hook.renew_proxy(hook.jobs()):
            print(f"Job {result.job_id}: {'has the new proxy' if result.ok else result.detail}")
        if (life := hook.credential_life()) < timedelta(hours=7):
            raise RuntimeError(f"The proxy has {life} left, which may not last until the next run")

    renew()
