"""5,000 Python items that import numpy, in 2 slots, on the local backend"""

import json
import os
import time
from contextlib import contextmanager
from functools import partial

from benchmarks import peers
from benchmarks.bench import HERE, expect, run_array
from benchmarks.report import Target
from tests.testbed import machine

ITEMS = 5000
ITEMS_WITHOUT_PILOTS = 300  # enough to give the rate
SLOTS = 2

TARGETS = [
    Target("pilots", "items a second", "≥", 20, over="no pilots"),
    Target("pilots", "items a second", ">", 1, over="Parsl"),
]


@contextmanager
def trials(bench):
    """All have the same Python and the same numpy. No queue slows the jobs of the contestant without pilots."""
    python = peers.on_this_machine(bench.site, "parsl", "numpy") / "python"
    contestants = {
        "pilots": (partial(ours, pilots={"jobs": 1, "slots": SLOTS}), ITEMS),
        "no pilots": (ours, ITEMS_WITHOUT_PILOTS),
        "Parsl": (parsl, ITEMS),
        "a bare fork for each": (forking, ITEMS),
    }
    yield {name: partial(trial, bench, python, *contestant) for name, contestant in contestants.items()}


def trial(bench, python, contestant, count):
    """The rate is from the first item to the last."""
    seconds, results = contestant(python, bench.site.directory(), count)
    sums, times = zip(*results, strict=True)
    expect(list(sums), [number * (number - 1) // 2 for number in range(count)])
    return {"items": count, "items a second": (count - 1) / (max(times) - min(times)), "seconds": seconds}


def ours(python, directory, count, **arguments):
    connection = {"conn_type": "batch_local", "extra": {"work_dir": str(directory / "work"), "slots": SLOTS}}
    figures, results = run_array(directory, connection, range(count), python=str(python), **arguments)
    return figures["seconds"], results


def parsl(python, directory, count):
    return program("parsl_items.py", python, directory, count)


def forking(python, directory, count):
    return program("forking_items.py", python, directory, count)


def program(name, python, directory, count):
    programs, began = HERE / "programs", time.monotonic()
    env = {**os.environ, "PATH": f"{python.parent}:{os.environ['PATH']}", "PYTHONPATH": str(programs)}
    answer = machine.run(python, programs / name, SLOTS, count, env=env, cwd=directory, timeout=900)
    return time.monotonic() - began, json.loads(answer.stdout)
