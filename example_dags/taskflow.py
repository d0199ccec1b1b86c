"""Estimate pi with Python functions that run as cluster jobs."""

import math
import random

from airflow.sdk import DAG, task

with DAG(
    "batch_taskflow",
    params={"conn_id": "batch_local"},
    default_args={"conn_id": "{{ params.conn_id }}"},
    tags=["batch"],
    doc_md=__doc__,
) as dag:

    @task.batch(memory="100M", walltime="5m")
    def hits(seed, throws):
        draw = random.Random(seed).random
        return sum(draw() ** 2 + draw() ** 2 < 1 for _ in range(throws))

    @task.batch(memory="100M")
    def estimate(counts, throws):
        return 4 * sum(counts) / (len(counts) * throws)

    @task
    def check(pi):
        if abs(pi - math.pi) > 0.01:
            raise ValueError(f"{pi} is too far from pi")
        return pi

    check(estimate(hits.partial(throws=200_000).expand(seed=[1, 2]), 200_000))
