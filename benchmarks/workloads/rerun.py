"""A pipeline of 1,000 samples, two steps and a merge, run again with nothing changed"""

import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import HERE, expect
from benchmarks.report import Target
from tests.testbed import machine

SAMPLES = 1000
TARGETS = [Target("ours", "seconds beyond Airflow's", "<", 1, over="Snakemake")]


@contextmanager
def trials(bench):
    (samples := (directory := bench.airflow.home / "rerun") / "samples").mkdir(parents=True)
    for number in range(SAMPLES):
        (samples / str(number)).write_text("a" * number)
    bench.airflow.add_connection("bench", conn_type="batch_local", extra={"work_dir": str(directory / "work")})
    program = peers.on_this_machine(bench.site, "snakemake") / "snakemake"
    argv = [program, "--snakefile", HERE / "programs/Snakefile", "--cores", 2, "--config", f"samples={SAMPLES}"]
    machine.run(*argv, cwd=directory, timeout=1800)
    first = bench.run_dag("ours_rerun").xcom("merge")
    expect(Path(first["path"]).read_text(), (directory / "all").read_text())
    yield {"ours": partial(ours, bench, first), "Snakemake": partial(snakemake, argv, directory)}


def ours(bench, first):
    empty, run = bench.run_dag("three_empty_tasks"), bench.run_dag("ours_rerun")
    expect(run.xcom("merge"), first)
    return {"seconds": _seconds(bench, run), "seconds beyond Airflow's": _seconds(bench, run) - _seconds(bench, empty)}


def _seconds(bench, run):
    query = "SELECT end_date - start_date FROM dag_run WHERE dag_id = %s AND run_id = %s"
    return bench.airflow.sql(query, run.dag_id, run.run_id)[0][0].total_seconds()


def snakemake(argv, directory):
    began = time.monotonic()
    ended = machine.run(*argv, cwd=directory, timeout=600)
    seconds = time.monotonic() - began
    expect("Nothing to be done" in ended.stdout + ended.stderr, True)
    return {"seconds": seconds, "seconds beyond Airflow's": seconds}
