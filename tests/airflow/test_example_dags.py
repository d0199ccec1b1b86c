"""The example DAGs, run by a real Airflow on real schedulers. All runs start together."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "example_dags"
# Each scheduler shows every outcome over one route and runs its own files over both.
OUTCOMES_ON = ["slurm_ssh", "htcondor_here"]


@pytest.fixture(scope="module")
def runs(airflow, site):
    for kind in ("slurm", "htcondor"):
        for route in ("here", "ssh"):
            connection = site.connection(kind, ssh=route == "ssh", work_dir=site.directory())
            airflow.add_connection(f"{kind}_{route}", **connection)
    airflow.add_dags(EXAMPLES)
    started = {
        ("outcomes", conn_id): airflow.trigger("batch_outcomes", {"conn_id": conn_id}) for conn_id in OUTCOMES_ON
    }
    for conn_id in ("slurm_here", "htcondor_ssh"):
        started["commands", conn_id] = airflow.trigger("batch_commands", {"conn_id": conn_id})
    for route in ("here", "ssh"):
        conf = {"slurm": f"slurm_{route}", "htcondor": f"htcondor_{route}"}
        started["files", route] = airflow.trigger("batch_own_files", conf)
    started["training"] = airflow.trigger("batch_training")
    for run in started.values():
        run.wait(timeout=500)
    return started


def test_provider_is_listed_and_its_connections_have_forms(airflow):
    assert "airflow-provider-batch" in airflow.cli("providers", "list", "--output", "plain").stdout
    forms = {form["connection_type"]: form for form in airflow.client.get("/ui/connections/hook_meta").json()}
    for conn_type in ("slurm", "htcondor", "batch_local", "gridengine"):
        assert "work_dir" in forms[conn_type]["extra_fields"]


@pytest.mark.parametrize("conn_id", ["slurm_here", "htcondor_ssh"])
def test_results_can_be_mapped_over_and_summed(runs, conn_id):
    run = runs["commands", conn_id]
    assert run.state() == "success", run.describe()
    assert run.xcom("total") == 9592


@pytest.mark.parametrize("route", ["here", "ssh"])
def test_script_and_submit_file_run_unchanged_with_every_job_tracked(runs, route):
    run = runs["files", route]
    assert run.state() == "success", run.describe()
    assert run.xcom("squares") == [121, 144, 169]
    assert "Got 1 argument; squaring 13" in run.log("squares")
    for number in range(3):
        assert f"Hello from job {number} of {run.run_id}" in run.log("greetings")


@pytest.mark.parametrize("conn_id", OUTCOMES_ON)
def test_each_outcome_ends_its_task_in_its_own_way(runs, site, conn_id):
    run = runs["outcomes", conn_id]
    assert {task["task_id"]: task["state"] for task in run.tasks()} == {
        "succeeds": "success",
        "skips": "skipped",
        "fails": "failed",
        "stays_held": "failed",
        "submit_elsewhere": "success",
        "watches": "success",
    }, run.describe()
    assert run.xcom("succeeds") == 42
    assert "[stdout] Hello from localhost" in run.log("succeeds")
    assert [job["state"] for job in run.xcom("watches")] == ["succeeded"]

    failed = run.xcom("fails", "job")
    assert (failed["state"], failed["cause"], failed["exit_code"]) == ("failed", "exit", 3)
    assert f"job {failed['job_id']} failed with exit code 3 on localhost" in run.log("fails")
    assert f"stderr ({failed['directory']}/stderr): Reference genome not found" in run.log("fails")

    held = run.xcom("stays_held", "job")
    assert (held["state"], held["cause"]) == ("cancelled", "held_timeout")
    assert "JobCancelled" in run.log("stays_held")
    assert held["job_id"] not in site.live_jobs(conn_id.split("_")[0])


def test_training_takes_several_jobs_and_one_try_whose_log_has_them_all(runs):
    run = runs["training"]
    assert (run.state(), run.tasks()[0]["try_number"]) == ("success", 1), run.describe()
    result, log = run.xcom("train"), run.log("train")
    assert result["accuracy"] > 0.95
    assert log.count("stdout] Saved after") == log.count("has stopped at a checkpoint") == result["jobs"] - 1 >= 2
