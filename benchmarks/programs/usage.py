"""What `airflow batch usage` does once Airflow has started."""

import json
import os
import resource
import time

from airflow_provider_batch._admin import usage
from airflow_provider_batch._admin.usage_rows import rows
from airflow_provider_batch._airflow.connections import load_settings, run_on_site

load_settings("bench")
began, cpu_before = time.monotonic(), sum(os.times()[:4])
listed = rows(run_on_site("bench", lambda site: usage.read(site, time.time() - 31 * 86400)).entries, "task")
figures = {"s": time.monotonic() - began, "CPU s": sum(os.times()[:4]) - cpu_before}
figures["peak MiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps({**figures, "rows": len(listed), "jobs": sum(row["jobs"] for row in listed)}))
