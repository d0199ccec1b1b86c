from airflow.providers.ssh.operators.ssh_remote_job import SSHRemoteJobOperator
from airflow.sdk import DAG, task

with DAG("ssh_array"):

    @task
    def commands(dag_run):
        return dag_run.conf["commands"]

    SSHRemoteJobOperator.partial(task_id="job", ssh_conn_id="bench").expand(command=commands())
