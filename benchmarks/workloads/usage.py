"""Summing up a usage record of a million jobs, of 200 tasks over 30 days, on this machine"""

import random
import tempfile
import time
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Usage
from airflow_provider_batch._model.usage_record import DAY_SECONDS, Ending, Heading, figures, lines
from benchmarks.bench import expect, run_program
from benchmarks.report import Target

JOBS, TASKS, DAYS = 1_000_000, 200, 30
SHAPES = {"single jobs": 1, "arrays of 100": 100}
TARGETS = [Target(name, "s", "<", 5) for name in SHAPES]


@contextmanager
def trials(bench):
    with tempfile.TemporaryDirectory() as directory:
        yield {name: partial(trial, Path(directory, str(size)), size) for name, size in SHAPES.items()}


def trial(work_dir, size):
    if not work_dir.exists():
        write_record(work_dir, size)
    found = run_program("usage", connection={"conn_type": "batch_local", "extra": {"work_dir": str(work_dir)}})
    expect((found.pop("jobs"), found.pop("rows")), (JOBS, TASKS))
    return found | {"MiB on disk": sum(each.stat().st_size for each in work_dir.glob("usage/*/*")) / 2**20}


def write_record(work_dir, size):
    chance, asked = random.Random(1), Resources(cpus=4, memory=16384, walltime=timedelta(hours=4))

    def used():
        wall, waited = (timedelta(seconds=chance.uniform(1, most)) for most in (7200, 600))
        return Usage(wall * chance.uniform(0, 4), chance.randrange(2**33), wall, waited)

    usages = [used() for _ in range(10_000)]
    headings = [
        Heading("_", "batch_local", f"dag_{task % 20}", f"task_{task}", Ending.SUCCEEDED, asked, 4)
        for task in range(TASKS)
    ]
    for day in range(DAYS):
        ended = int(time.time()) - day * DAY_SECONDS
        (folder := work_dir / "usage" / time.strftime("%Y-%m-%d", time.gmtime(ended))).mkdir(parents=True)
        with (folder / "host").open("wb") as file:
            for number in range(day, JOBS // size, DAYS):
                attempts = [figures(f"{number}_{index}", chance.choice(usages)) for index in range(size)]
                file.writelines([b"\n", *lines(ended, f"{number:012x}", chance.choice(headings), attempts)])
