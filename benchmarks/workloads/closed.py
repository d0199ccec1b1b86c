"""Submitting, polling and cancelling 1,000 and 10,000 nodes in a closed Slurm partition, over SSH"""

from contextlib import contextmanager
from functools import partial

from benchmarks.bench import expect, run_program
from benchmarks.report import Target
from benchmarks.site_load import counting

SHAPES = ("array", "tree")
TARGETS = [
    *(
        Target(f"{shape} of 10,000", figure, "≤", 12, over=f"{shape} of 1,000")
        for shape in SHAPES
        for figure in ("driver CPU s", "CPU ms a poll", "MB")
    ),
    *(Target(f"{shape} of 10,000", "MB", "<", 100) for shape in SHAPES),
]


@contextmanager
def trials(bench):
    with bench.site.slurm_conf(MaxJobCount=100_000):
        yield {
            f"{shape} of {size:,}": partial(trial, bench, shape, size) for shape in SHAPES for size in (1000, 10_000)
        }


def trial(bench, shape, size):
    directory = bench.site.directory()
    with counting(bench.site) as counts:
        figures = run_program(
            "many_nodes", "closed", shape, size, directory, connection=bench.connection("slurm", directory)
        )
    expect(bench.site.live_jobs("slurm"), [])
    return figures | counts
