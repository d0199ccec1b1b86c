"""A job that prints 1 GB beside 15 others, on Slurm over SSH"""

import statistics
from contextlib import contextmanager
from functools import partial

from benchmarks import deferring, processes
from benchmarks.bench import expect
from benchmarks.report import Target
from tests.testbed.waiting import wait_for

OTHERS = 15
SECONDS = 25
# "Flat" and "as quickly", as numbers.
TARGETS = [Target("1 GB", "peak MB", "≤", 1.05, over="25 kB"), Target("1 GB", "notice s", "≤", 1.25, over="25 kB")]


@contextmanager
def trials(bench):
    yield {"25 kB": partial(trial, bench, 25_000), "1 GB": partial(trial, bench, 10**9)}


def trial(bench, size):
    airflow, directory = bench.airflow, bench.site.directory()
    line = "a line of a job's output, of about the usual length for one"
    printer = f'for _ in $(seq {SECONDS}); do yes "{line}" | head -c {size // SECONDS}; sleep 1; done'
    # No trigger fires in its first 10 s.
    others = [f"sleep {12 + job}; touch {directory}/{job}" for job in range(OTHERS)]
    airflow.add_connection("bench", **bench.connection("slurm", directory))
    memory, ticks = [], directory / "ticks"
    with deferring.parked_run(airflow, ticks) as run:
        triggers = deferring.submit(bench, directory, [{"command": command} for command in (*others, printer)])
        deferring.defer(airflow, run, triggers)

        def all_fired():
            memory.append(processes.triggerer_bytes(airflow.triggerer))
            return len(times := deferring.fired_at(airflow, run)) > OTHERS and times

        fired = wait_for(all_fired, 300, "all triggers to fire")
    output = max(directory.glob("work/**/stdout"), key=lambda path: path.stat().st_size)
    expect(output.stat().st_size, size)
    output.unlink()
    notice = statistics.median(fired[job] - (directory / str(job)).stat().st_mtime for job in range(OTHERS))
    return {"peak MB": max(memory) / 1e6, "notice s": notice}
