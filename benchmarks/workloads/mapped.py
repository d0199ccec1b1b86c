"""100 mapped jobs, on Slurm over SSH"""

import time
from contextlib import contextmanager
from functools import partial

from benchmarks import processes
from benchmarks.bench import expect
from benchmarks.report import Target
from benchmarks.site_load import counting

TASKS = 100
IDLE_SECONDS = 15
TARGETS = [Target("ours", "CPU s a task", "≤", 2.2, over="doing nothing"), Target("ours", "API calls a task", "≤", 21)]


@contextmanager
def trials(bench):
    before = _cpu_seconds(bench.airflow, time.time())
    time.sleep(IDLE_SECONDS)
    idle = (_cpu_seconds(bench.airflow, time.time()) - before) / IDLE_SECONDS
    dags = {"doing nothing": "idle_mapped", "ours": "ours_mapped"}
    yield {name: partial(trial, bench, dag_id, idle) for name, dag_id in dags.items()}


def trial(bench, dag_id, idle):
    """`idle` is the CPU time that Airflow takes each second with nothing to do."""
    airflow = bench.airflow
    airflow.add_connection("bench", **bench.connection("slurm", bench.site.directory()))
    with counting(bench.site) as counts:
        before, calls = _cpu_seconds(airflow, began := time.time()), _api_calls(airflow)
        run = bench.run_dag(dag_id)
        cpu, seconds = _cpu_seconds(airflow, began) - before, time.time() - began
    expect([run.xcom("job", map_index=index) for index in range(TASKS)], list(range(TASKS)))
    calls = (_api_calls(airflow) - calls) / TASKS
    return {"CPU s a task": (cpu - idle * seconds) / TASKS, "API calls a task": calls, "seconds": seconds, **counts}


def _cpu_seconds(airflow, since):
    services = [*airflow.components.values(), airflow.triggerer, airflow.database.service]
    found = [process for service in services for process in service.processes()]
    return processes.cpu_seconds(found + processes.ssh_masters(since))


def _api_calls(airflow):
    return airflow.components["api-server"].log().count("path=/execution/")
