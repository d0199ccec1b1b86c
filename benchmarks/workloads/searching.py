"""The "Batch job" tab's answers for an array and a tree of 100,000, from a journal that is written for the purpose"""

import tempfile
from contextlib import contextmanager
from functools import partial

from benchmarks.bench import expect, run_program
from benchmarks.report import Target

SHAPES = ("array", "tree")
SEARCHES = ("index", "value", "job id", "state", "search after news")
TARGETS = [Target(shape, f"{name} s", "<", 2) for shape in SHAPES for name in SEARCHES]


@contextmanager
def trials(bench):
    yield {shape: partial(trial, shape) for shape in SHAPES}


def trial(shape):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        connection = {"conn_type": "batch_local", "extra": {"work_dir": directory}}
        figures = run_program("searching", shape, connection=connection)
    expect(figures.pop("wrong"), [])
    return figures
