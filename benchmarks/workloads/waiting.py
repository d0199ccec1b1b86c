"""1,000 single jobs waiting on one triggerer, on Slurm over SSH"""

import time
from contextlib import contextmanager
from functools import partial

from benchmarks import deferring, processes
from benchmarks.report import Target
from tests.testbed.waiting import wait_for

JOBS = 1000
WINDOW_SECONDS = 60
# A quiet queue would let the poller back off. So one job is started this often, prints, and ends.
CHURN_SECONDS = 3
JOB = {"command": "echo working; sleep 8", "partition": "closed"}

TARGETS = [
    Target("ours", "queries a minute", "≤", 12),
    Target("ours", "logins", "=", 1),
    Target("ours", "% of a core", "<", 5),
    Target("ours", "% of a core", "<", 5, beyond="triggers that sleep"),
    Target("ours", "kB a job", "<", 50),
    Target("ours", "kB a job", "<", 50, beyond="triggers that sleep"),
    Target("ours", "longest stall ms", "<", 100),
    Target("ours", "longest stall at pick-up ms", "<", 100),
]


@contextmanager
def trials(bench):
    directory, waiting = bench.site.directory(), []

    def ours():
        waiting.extend(deferring.submit(bench, directory, [JOB] * (JOBS - len(waiting))))
        triggers = list(waiting)

        def start_one():
            job_id = waiting.pop(0)[1]["work"]["handles"][0]["job_id"]
            bench.site.root("scontrol", "update", f"JobId={job_id}", "Partition=main")

        connection = bench.connection("slurm", bench.site.directory())
        connection["extra"]["work_dir"] = str(directory / "work")
        bench.airflow.add_connection("bench", **connection)
        figures = trial(bench, triggers, start_one)
        if figures["jobs seen to end"] < WINDOW_SECONDS / CHURN_SECONDS / 2 or not figures["queries a minute"]:
            raise RuntimeError(f"The triggers did not do their work, or it was not counted: {figures}")
        return figures

    asleep = [("bench_triggers.Sleep", {"seconds": 3600})] * JOBS
    try:
        yield {"triggers that sleep": partial(trial, bench, asleep, lambda: None), "ours": ours}
    finally:
        bench.site.user("scancel", "--me")


def trial(bench, triggers, start_one):
    airflow, site = bench.airflow, bench.site
    ticks = site.directory() / "ticks"
    with deferring.parked_run(airflow, ticks) as run:
        began, logins, memory = time.time(), site.ssh_logins(), processes.triggerer_bytes(airflow.triggerer)
        deferring.defer(airflow, run, triggers)
        wait_for(lambda: len(deferring.trigger_logs(airflow, run)) > JOBS, 300, "all triggers to start", interval=1)
        time.sleep(10)  # the last of them get their first status

        def cpu_seconds():
            return processes.cpu_seconds(airflow.triggerer.processes() + processes.ssh_masters(began))

        queries, cpu, opened = _queries(site), cpu_seconds(), time.time()
        for turn in range(1, WINDOW_SECONDS // CHURN_SECONDS + 1):
            start_one()
            time.sleep(max(0, opened + turn * CHURN_SECONDS - time.time()))
        queries, cpu, closed = _queries(site) - queries, cpu_seconds() - cpu, time.time()
        return {
            "queries a minute": queries * 60 / WINDOW_SECONDS,
            "logins": site.ssh_logins() - logins,
            "% of a core": 100 * cpu / (closed - opened),
            "kB a job": (processes.triggerer_bytes(airflow.triggerer) - memory) / 1000 / JOBS,
            "longest stall ms": deferring.longest_stall_ms(ticks, opened, closed),
            "longest stall at pick-up ms": deferring.longest_stall_ms(ticks, began, opened),
            "jobs seen to end": len(deferring.fired_at(airflow, run)),
        }


def _queries(site):
    return site.slurm_rpcs().get("REQUEST_JOB_USER_INFO", 0)
