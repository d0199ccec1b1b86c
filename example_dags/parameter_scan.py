"""Find the launch angle that throws farthest, with one job for each angle and one row for them all."""

from airflow.sdk import DAG, task

from airflow_provider_batch import BatchArrayOperator

with DAG("batch_parameter_scan", params={"conn_id": "batch_local"}, tags=["batch"], doc_md=__doc__) as dag:

    @task
    def angles():
        return list(range(5, 90, 5))

    points = angles()
    scan = BatchArrayOperator(
        task_id="scan",
        conn_id="{{ params.conn_id }}",
        command="""awk -v a="$BATCH_ITEM" 'BEGIN { print 400 * sin(a * 3.14159 / 90) / 9.81 }' >"$BATCH_RESULT" """,
        items=points,
        max_running=8,
        item_retries=1,
        memory="50M",
    )

    @task
    def best(angles, distances):
        distance, angle = max(zip(distances, angles, strict=True))
        if angle != 45:
            raise ValueError(f"The best angle is 45 degrees, not {angle}")
        return {"angle": angle, "metres": distance}

    best(points, scan.output)
