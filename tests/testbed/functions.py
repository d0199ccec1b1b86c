"""Running a Python function as a job without Airflow."""

import json

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._staging.python import code as python_jobs
from airflow_provider_batch._staging.python.code import source_of


def as_job(function, *args):
    """The arguments of a spec that runs a function as ``@task.batch`` does."""
    call = json.dumps({**source_of(function), "args": args, "kwargs": {}})
    files = {**python_jobs.runtime_files(), job_directory.PYTHON_CALL: call}
    return {"command": python_jobs.python_command("python3"), "files": files}
