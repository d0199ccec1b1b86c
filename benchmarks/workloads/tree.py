"""A tree of depth 5 and fan-out 3 with follow-ons, on Slurm"""

import json
import shutil
import time
from contextlib import contextmanager
from functools import cache, partial

from benchmarks import peers
from benchmarks.bench import HERE, expect
from benchmarks.dags.tree_nodes import DEPTH, FAN_OUT
from benchmarks.report import Target
from benchmarks.site_load import counting

TARGETS = [Target("ours", "seconds", "≤", 0.5, over="Toil"), Target("ours", "RPCs", "≤", 0.2, over="Toil")]


@contextmanager
def trials(bench):
    _ = bench.airflow  # it idles beside Toil too
    toil_python = cache(lambda: peers.on_site(bench.site, "toil"))
    yield {"ours": partial(ours, bench), "Toil": lambda: toil(bench, toil_python())}


def ours(bench, dag_id="ours_tree"):
    bench.airflow.add_connection("bench", **bench.connection("slurm", bench.site.directory()))
    return _timed(bench, lambda: bench.run_dag(dag_id).xcom("tree.finish"))


def toil(bench, python):
    directory = bench.site.directory()
    program = shutil.copy(HERE / "programs/toil_tree.py", directory)
    # With Toil's default of 2 GB a job, only 7 would fit on the node at once. This is the site's default.
    options = ["--batchSystem=slurm", "--defaultMemory=200Mi", f"--workDir={directory}", "--publishWorkflowMetrics=no"]
    argv = ["env", f"PATH={python.parent}:/usr/bin", python, program, DEPTH, FAN_OUT, directory / "store", *options]
    return _timed(bench, lambda: json.loads(bench.site.user(*argv, cwd=directory, timeout=1800).stdout)["total"])


def _timed(bench, count_leaves):
    with counting(bench.site) as counts:
        began = time.monotonic()
        expect(count_leaves(), FAN_OUT ** (DEPTH - 1))
        seconds = time.monotonic() - began
    return {"seconds": seconds, **counts}
