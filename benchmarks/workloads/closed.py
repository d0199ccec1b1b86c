"""Submitting, polling and cancelling 1,000 and 10,000 nodes in a closed Slurm partition, over SSH"""

from contextlib import contextmanager
from functools import partial

from benchmarks.bench import expect, run_program
from benchmarks.report import Target
from benchmarks.site_load import counting
from tests.testbed.waiting import wait_for

SHAPES = ("array", "tree")
TARGETS = [
    *(
        Target(f"{shape} of 10,000", figure, "≤", 12, over=f"{shape} of 1,000")
        for shape in SHAPES
        for figure in ("driver CPU s", "CPU ms a poll", "MB added")
    ),
    *(Target(f"{shape} of 10,000", "MB added", "<", 100) for shape in SHAPES),
]


@contextmanager
def trials(bench):
    # Slurm soon forgets the jobs of one trial, so that they do not weigh on the next.
    with bench.site.slurm_conf(MaxJobCount=20_000, MinJobAge=2):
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
    wait_for(lambda: not bench.site.user("squeue", "--noheader", "--states=all").stdout, 120, "the purge", interval=1)
    return figures | counts
