from airflow.sdk import DAG, task

with DAG("parked"):

    @task(pool="none")
    def wait(number):
        """Its pool has no slots, so it never runs."""

    wait.expand(number=list(range(1001)))
