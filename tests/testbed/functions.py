"""Running a Python function as a job without Airflow."""

from airflow_provider_batch._staging.python.code import function_files, python_command
from airflow_provider_batch._staging.python.shipment import Shipment


def as_job(function, *args):
    """The arguments of a spec that runs a function as ``@task.batch`` does."""
    shipment = Shipment(function)
    return {"command": python_command("python3"), "files": function_files(shipment, shipment.encode(args, "args"), {})}


def echo(value):
    return value
