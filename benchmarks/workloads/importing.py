"""Importing the operators"""

from contextlib import contextmanager

from benchmarks.bench import run_program
from benchmarks.report import Target

TARGETS = [Target("ours", "on top ms", "≤", 50)]


@contextmanager
def trials(bench):
    yield {"ours": lambda: run_program("importing")}
