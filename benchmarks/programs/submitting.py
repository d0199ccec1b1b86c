"""Submits the jobs in a JSON file of `JobSpec` arguments, and gives the trigger that a task would defer to for each."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from airflow_provider_batch import BatchHook, JobSpec
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch.triggers.batch import BatchJobTrigger


def submit(arguments):
    spec = JobSpec(**arguments)
    handle = JobHandle.from_json(BatchHook("bench").submit(spec))
    return BatchJobTrigger.for_jobs("bench", [handle], spec.rules, None).serialize()


with ThreadPoolExecutor(4) as pool:
    print(json.dumps(list(pool.map(submit, json.loads(Path(sys.argv[1]).read_text())))))
