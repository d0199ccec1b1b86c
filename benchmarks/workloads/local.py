"""Complete runs of 1,000 and 10,000 nodes on the local backend"""

import tempfile
from contextlib import contextmanager
from functools import partial

from benchmarks.bench import expect, run_program
from benchmarks.report import Target

SHAPES = ("array", "tree")
TARGETS = [
    Target(f"{shape} of 10,000", *bound)
    for shape in SHAPES
    for bound in (
        ("driver CPU s", "≤", 12, f"{shape} of 1,000"),
        ("MB added", "≤", 12, f"{shape} of 1,000"),
        ("MB added", "<", 100),
        ("resume s", "<", 5),
        # Both have 100 jobs in flight, and one has 11 times as many finished.
        ("CPU ms a poll", "≤", 1.5, f"{shape} of 1,000"),
    )
]


@contextmanager
def trials(bench):
    yield {f"{shape} of {size:,}": partial(trial, shape, size) for shape in SHAPES for size in (1000, 10_000)}


def trial(shape, size):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        connection = {"conn_type": "batch_local", "extra": {"work_dir": directory}}
        figures = run_program("many_nodes", "local", shape, size, directory, connection=connection)
        expect(figures.pop("total"), size)
        resumed = run_program("many_nodes", "resume", figures.pop("journal"), connection=connection)
        expect(resumed.pop("is_done"), True)
        return figures | resumed
