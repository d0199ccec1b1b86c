"""100 mapped jobs, on Slurm over SSH"""

import time
from contextlib import contextmanager
from functools import partial

from benchmarks import processes
from benchmarks.bench import expect
from benchmarks.report import Target
from benchmarks.site_load import counting

TASKS = 100
TARGETS = [Target("ours", "CPU s a task", "≤", 1.25, over="doing nothing")]


@contextmanager
def trials(bench):
    yield {"doing nothing": partial(trial, bench, "idle_mapped"), "ours": partial(trial, bench, "ours_mapped")}


def trial(bench, dag_id):
    airflow, began = bench.airflow, time.time()
    services = [*airflow.components.values(), airflow.triggerer, airflow.database.service]

    def cpu_seconds():
        found = [process for service in services for process in service.processes()]
        return processes.cpu_seconds(found + processes.ssh_masters(began))

    airflow.add_connection("bench", **bench.connection("slurm", bench.site.directory()))
    with counting(bench.site) as counts:
        before = cpu_seconds()
        run = bench.run_dag(dag_id)
        figures = {"CPU s a task": (cpu_seconds() - before) / TASKS, "seconds": time.time() - began}
    expect([run.xcom("job", map_index=index) for index in range(TASKS)], list(range(TASKS)))
    return figures | counts
