"""Tasks that wait for an environment, and what `clean` then makes of their files, in one DAG run."""

import json
from pathlib import Path

import pytest

from airflow_provider_batch._model.references import cluster_file
from tests.testbed.scenario import Scenario
from tests.testbed.wheels import GatedInstaller

WAITING = "is being built"
MAPPED = 2
TASKS = """\
def version(number):
        import tiny
        return f"{{number}} {{tiny.VERSION}}"

    def root(job):
        return version("tree")

    on_slurm = {{"conn_id": {slurm!r}, "requirements": ["tiny"]}}
    on_htcondor = {{"conn_id": {htcondor!r}, "requirements": {file!r}}}
    task.batch(task_id="mapped", **on_slurm)(version).expand(number=list(range({mapped})))
    task.batch_array(task_id="array", **on_htcondor)(version)([1, 2])
    task.batch_array(task_id="in_pilots", pilots=2, **on_slurm)(version)([1, 2, 3])
    JobTree("tree", root=root, waves=0, **on_slurm)
    JobTree("piloted", root=root, pilots={{"idle": "30s"}}, **on_htcondor)
    for name, more in {{
        "in_worker": {{"deferrable": False}},
        "cleared": {{}},
        "marked": {{}},
        "timed_out": {{"execution_timeout": datetime.timedelta(seconds=12)}},
        "broken": {{"requirements": ["-i https://me:hunter22@index.invalid", "broken"]}},
    }}.items():
        task.batch(task_id=name, **on_htcondor | more)(version)(name)"""
CONSUMER = """\
from airflow.sdk import DAG, Asset, task

with DAG({name!r}, schedule=[Asset("{name}_came"), Asset("{name}_never")]):
    task(lambda: None, task_id="nothing")()
"""


@pytest.fixture(scope="module")
def tasks(airflow, site):
    with Scenario(airflow, site, "requirements") as scenario:
        scenario.installer = installer = GatedInstaller(scenario.directory)
        extra = {"login_setup": installer.login_setup, "deployment": "requirements"}
        slurm, htcondor = (scenario.connect(route, **extra) for route in ("slurm_ssh", "htcondor_ssh"))
        scenario.conn_id, scenario.consumer, file = slurm, f"after_{scenario.dag_id}", f"{scenario.dag_id}.txt"
        (airflow.dags_folder / file).write_text("tiny  # the same as the list\r\n", encoding="utf-8-sig")
        scenario.add_line(TASKS.format(slurm=slurm, htcondor=htcondor, file=file, mapped=MAPPED))
        for name in ("array", "tree.start", "tree.finish", "in_worker", "cleared", "marked", "timed_out", "broken"):
            scenario.watch(name, "slurm_ssh" if name.startswith("tree") else "htcondor_ssh")
        try:
            scenario.start()
            airflow.add_dag_source(scenario.consumer, CONSUMER.format(name=scenario.consumer))
            for name in ("array", "tree.start", "cleared", "marked", "broken"):
                scenario[name].wait("deferred")
            for index in range(MAPPED):
                scenario.run.wait_task("mapped", "deferred", map_index=index)
            scenario["in_worker"].wait_logged(WAITING)
            scenario["cleared"].clear()
            scenario["marked"].mark("failed")
            scenario["cleared"].wait("deferred", try_number=2)
            scenario["timed_out"].wait()
            scenario.while_building = {name: state for (name, _), (state, _) in scenario.run.states().items()}
        finally:
            installer.gate.open()
        scenario.run.wait(timeout=300)
        yield scenario


def test_functions_arrays_and_trees_wait_deferred_and_share_one_build(tasks):
    assert [name for name, state in tasks.while_building.items() if state == "running"] == ["in_worker"]
    assert tasks.installer.gate.starts == 2  # the other is that of `broken`
    assert [tasks.run.xcom("mapped", map_index=each) for each in range(MAPPED)] == [f"{n} 1.0" for n in range(MAPPED)]
    assert (tasks["array"].xcom(), tasks["tree.finish"].xcom()) == (["1 1.0", "2 1.0"], "tree 1.0")
    assert tasks["in_worker"].xcom() == "in_worker 1.0"
    assert (tasks.run.xcom("in_pilots"), tasks.run.xcom("piloted.finish")) == (["1 1.0", "2 1.0", "3 1.0"], "tree 1.0")


def test_clear_mark_and_time_out_work_during_the_wait(tasks):
    assert (tasks["cleared"].wait(), tasks["cleared"].xcom()) == (("success", 2), "cleared 1.0")
    for name in ("marked", "timed_out"):
        assert (tasks[name].wait(), tasks[name].xcom("job")) == (("failed", 1), None)
    assert "execution_timeout" in tasks["timed_out"].log()


def test_failure_shows_the_installers_words_and_no_password(tasks):
    assert tasks["broken"].wait() == ("failed", 1)
    assert "No such package" in tasks["broken"].log()
    assert "hunter22" not in tasks["broken"].log()


def test_clean_spares_what_a_queued_asset_event_refers_to_and_removes_the_rest(tasks, airflow):
    directory = tasks["cleared"].xcom("job")["directory"]
    [(asset_id,)] = airflow.sql("SELECT id FROM asset WHERE name = %s", f"{tasks.consumer}_came")
    airflow.api("POST", "/assets/events", json={"asset_id": asset_id, "extra": {"a": cluster_file(f"{directory}/a")}})
    said = airflow.cli("batch", "clean", "--conn-id", tasks.conn_id, "--older-than", "0s", "-o", "json")
    assert f"an asset event that is queued for DAG {tasks.consumer!r}\n  {directory}" in said.stderr
    assert {"mapped", "in_worker"} <= {row["task_id"] for row in json.loads(said.stdout)}
    assert Path(directory).exists()
    assert list(tasks.directory.glob("work/environments/*")) == []
