"""Fit polynomials of several degrees with numpy, one job for each, and keep the one that predicts best."""

from __future__ import annotations

from dataclasses import dataclass

from airflow.sdk import DAG, task

NEEDS = ["numpy>=2"]
DEGREES = [1, 2, 3, 5, 9, 15]
TRUTH = [1, -2, 0, 3]


@dataclass
class Fit:
    degree: int
    error: float
    curve: object


def halves(data):
    return data[:, :40], data[:, 40:]


with DAG(
    "batch_sweep",
    params={"conn_id": "batch_local"},
    default_args={"conn_id": "{{ params.conn_id }}", "requirements": NEEDS, "memory": "300M"},
    tags=["batch"],
    doc_md=__doc__,
) as dag:

    @task.batch
    def measure(count):
        import numpy as np  # here, so that only the cluster needs it

        random = np.random.default_rng(0)
        x = random.uniform(-1, 1, count)
        return np.stack([x, np.polynomial.Polynomial(TRUTH)(x) + random.normal(0, 0.1, count)])  # stays on the cluster

    @task.batch_array
    def fit(degree, data):
        import numpy as np

        (x, y), (new_x, new_y) = halves(data)
        curve = np.polynomial.Polynomial.fit(x, y, degree)
        return Fit(degree, float(np.mean((curve(new_x) - new_y) ** 2)), curve)

    @task.batch(multiple_outputs=True)
    def best(fits):
        winner = min(fits, key=lambda each: each.error)
        return {"degree": winner.degree, "error": winner.error, "coefficients": list(winner.curve.convert().coef)}

    best(fit(DEGREES, measure(1000)))
