"""The tree of 161 jobs, where each job waits 20 s in the queue, on Slurm over SSH"""

from contextlib import contextmanager
from functools import partial

from benchmarks.report import Target
from benchmarks.workloads.tree import ours

TARGETS = [Target("pilots", "seconds", "≤", 0.25, over="no pilots")]


@contextmanager
def trials(bench):
    yield {"pilots": partial(ours, bench, "queued_tree_in_pilots"), "no pilots": partial(ours, bench, "queued_tree")}
