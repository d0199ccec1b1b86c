"""References and reuse in a real Airflow: the example pipeline, mapped tasks, and assets. All runs start together."""

import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.testbed.dag_run import DagRun
from tests.testbed.scenario import Scenario
from tests.testbed.waiting import wait_for

EXAMPLES = Path(__file__).parents[2] / "example_dags"
ROUTES = {"batch_kmers": "htcondor_here", "batch_kmers_mapped": "slurm_ssh"}
MAPPED = """
    from airflow_provider_batch import cluster_file
    common = dict(conn_id={conn_id!r}, deferrable=False)
    made = BatchJobOperator(task_id="made", command="touch x.1 x.2", produces=dict(one="x.1", all="x.*"), **common)
    glob = BatchJobOperator(task_id="glob", command="echo 1 > x.1; echo 2 > x.2", produces="x.*", **common)
    BatchJobOperator.partial(task_id="rows", produces="out", publish="{to}/rows", **common).expand(
        command=glob.output.map(lambda each: ["cp", each, "out"]))
    BatchJobOperator.partial(task_id="own", command="touch out", produces="out", **common).expand(publish=["{to}/own"])
    BatchJobOperator(task_id="by_key", command=["cat", made.output["one"]], **common)
    made >> BatchJobOperator(task_id="as_text", command=f"cat {{made.output['one']}}", **common)
    task.batch(task_id="parts", **common)(tests.testbed.functions.echo).expand(value=cluster_file("/etc/passwd"))
"""


def expected_table(directory):
    lines = [line for file in directory.iterdir() for line in file.read_text().split() if not {">", "N"} & set(line)]
    counts = Counter(line[start : start + 3] for line in lines for start in range(len(line) - 2))
    return "".join(f"{kmer} {count}\n" for kmer, count in sorted(counts.items()))


@pytest.fixture(scope="module")
def seen(airflow, site):
    with Scenario(airflow, site, "pipeline") as scenario:
        samples, to = shutil.copytree(EXAMPLES / "samples", scenario.directory / "samples"), scenario.directory / "to"
        airflow.add_dags(EXAMPLES)
        scenario.add_line(
            "import tests.testbed.functions" + MAPPED.format(conn_id=scenario.connect("slurm_here"), to=to)
        )
        scenario.install()
        confs = {
            dag_id: {"conn_id": scenario.connect(route), "directory": str(samples), "results": str(to / dag_id)}
            for dag_id, route in ROUTES.items()
        }

        def run_both():
            runs = {dag_id: airflow.trigger(dag_id, conf) for dag_id, conf in confs.items()}
            for run in runs.values():
                assert run.wait(300) == "success", run.describe()
            return runs

        scenario.trigger()
        first, second = run_both(), run_both()
        scenario.run.wait()
        yield SimpleNamespace(first=first, second=second, run=scenario.run, to=to, table=expected_table(samples))


@pytest.mark.parametrize("dag_id", ROUTES)
def test_result_is_published_under_its_date(seen, dag_id):
    published = sorted((seen.to / dag_id).glob("20??-??-??/*"))[-1]
    assert (published.name, published.read_text()) == ("kmers.txt", seen.table)
    assert Path(seen.first[dag_id].xcom("merge")["path"]).read_text() == seen.table


@pytest.mark.parametrize("dag_id", ROUTES)
def test_second_run_neither_submits_nor_defers(seen, dag_id):
    first, second = seen.first[dag_id], seen.second[dag_id]
    assert second.xcom("merge") == first.xcom("merge")
    assert second.xcom("merge", "job")["reused_from"]["run_id"] == first.run_id
    for task_id, row in second.states().keys() - {("samples", -1)}:
        before, log = first.log(task_id, map_index=row), second.log(task_id, map_index=row)
        assert [word in each for word in ("Submitted", "DEFERRED") for each in (before, log)] == [True, False] * 2, log


def test_dag_that_is_scheduled_on_the_asset_fetches_the_product(seen, airflow):
    [[run_id], *_] = wait_for(lambda: airflow.sql("SELECT run_id FROM dag_run WHERE dag_id = %s", "batch_kmers_report"))
    report = DagRun(airflow, "batch_kmers_report", run_id)
    assert report.wait() == "success", report.describe()
    assert report.xcom("commonest") == max(seen.table.splitlines(), key=lambda row: int(row.split()[1]))


def test_rows_publish_apart_unless_publish_is_mapped(seen):
    published = {str(path.relative_to(seen.to)): path.read_text() for path in seen.to.glob("[ro]*/**/out")}
    assert published == {"rows/0/out": "1\n", "rows/1/out": "2\n", "own/out": ""}, seen.run.describe()


def test_reference_that_is_taken_apart_or_made_text_is_refused(seen):
    run, states = seen.run, seen.run.states()
    assert [states[task_id, -1][0] for task_id in ("by_key", "as_text")] == ["success", "failed"], run.describe()
    assert "has turned a reference into text" in run.log("as_text")
    for row in range(3):
        assert "mapped over one reference, '/etc/passwd'" in run.log("parts", map_index=row)
