"""An array with a product for each item, a merge of them all, and the array reused, on the local backend"""

import tempfile
from contextlib import contextmanager
from functools import partial

from benchmarks.bench import expect, run_program
from benchmarks.report import Target

TARGETS = [
    *(
        Target("10,000 items", f"{name} trips", "≤", 5, beyond="100 items")
        for name in ("array", "merge", "reused array")
    ),
    Target("10,000 items", "reused array s", "<", 10),
]


@contextmanager
def trials(bench):
    yield {f"{size:,} items": partial(trial, size) for size in (100, 10_000)}


def trial(size):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        figures = run_program(
            "products", size, connection={"conn_type": "batch_local", "extra": {"work_dir": directory}}
        )
    expect(figures.pop("is_right"), True)
    return figures
