"""A TaskFlow DAG whose functions run on Slurm, under a real Airflow."""

from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def directory(site):
    return site.directory()


@pytest.fixture(scope="module")
def run(airflow, site, directory):
    airflow.add_connection("python_functions", **site.connection("slurm", ssh=False, work_dir=site.directory()))
    airflow.add_dags(Path(__file__).with_name("python_dags"))
    run = airflow.trigger("python_functions", {"directory": str(directory)})
    assert run.wait(400) == "success", run.describe()
    return run


def test_functions_with_helpers_are_mapped_and_pass_rich_values_on(run):
    assert run.xcom("receive") == [[0, 32, "nan", True]]
    assert run.xcom("prepare", "words") == ["a", "bc"]
    assert run.xcom("look", map_index=0) == ["batch_dags.python_functions.Witness", True, True]
    assert f"preparing {run.run_id}" in run.log("prepare")


def test_only_the_job_that_is_given_a_pickle_unpickles_it(run, directory):
    """Workers, the triggerer and the scheduler have handled them by now, and here the API server does."""
    assert run.xcom("prepare")["witnesses"] == run.xcom("prepare", "witnesses") == run.xcom("first")
    assert "pickle" in run.xcom("tree.finish")[0]
    [unpickler] = (directory / "unpickled").read_text().splitlines()
    assert Path(unpickler, ".batch/item.json").exists()
