"""Count primes in parallel jobs and add up the counts. It runs on any connection."""

from airflow.sdk import DAG, task

from airflow_provider_batch import BatchJobOperator

CONN_ID = "{{ params.conn_id }}"

with DAG("batch_commands", params={"conn_id": "batch_local"}, tags=["batch"], doc_md=__doc__) as dag:
    # A job's result is the JSON that it writes to $BATCH_RESULT, so the next task can map over it.
    plan = BatchJobOperator(
        task_id="plan",
        conn_id=CONN_ID,
        command="""echo '[{"FROM": 1, "TO": 50000}, {"FROM": 50001, "TO": 100000}]' > "$BATCH_RESULT" """,
    )
    count = BatchJobOperator.partial(
        task_id="count",
        conn_id=CONN_ID,
        command="""seq "$FROM" "$TO" | factor | awk 'NF == 2' | wc -l | tee "$BATCH_RESULT" """,
        memory="200M",
        walltime="5m",
        retries=1,
        escalate={"memory": 2},
    ).expand(env=plan.output)

    @task
    def total(counts):
        if sum(counts) != 9592:
            raise ValueError(f"There are 9592 primes below 100000, not {sum(counts)}")
        return sum(counts)

    total(count.output)
