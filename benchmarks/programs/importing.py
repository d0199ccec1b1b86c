"""Times the imports of a DAG file that uses every operator."""

import json
import time

began = time.perf_counter()
from airflow.sdk import DAG, BaseOperator, task  # noqa: E402, F401

between = time.perf_counter()
import airflow_provider_batch  # noqa: E402

for name in airflow_provider_batch.__all__:
    if name.endswith(("Operator", "Sensor", "Tree")):
        getattr(airflow_provider_batch, name)
print(json.dumps({"airflow.sdk ms": 1000 * (between - began), "on top ms": 1000 * (time.perf_counter() - between)}))
