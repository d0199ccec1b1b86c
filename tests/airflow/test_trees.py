"""Trees, arrays and functions on a real Airflow. All runs go through their faults together."""

from collections import Counter
from pathlib import Path

import pytest

from tests.testbed.backend import Gate
from tests.testbed.waiting import wait_for

DAGS = Path(__file__).with_name("tree_dags")
ROUTES = {"slurm": True, "htcondor": False}  # scheduler: over SSH
PATIENCE = 400
WHOLE = ["flaky", "steady", ["deep", "again"]]


class Story:
    """One run of a DAG, whose jobs note their starts in ``directory``."""

    def __init__(self, airflow, site, dag_id, kind, **conf):
        self.directory = site.directory()
        self.gate = Gate(self.directory / "gate")
        conf = {"conn_id": f"tree_{kind}", "directory": str(self.directory), "gate": self.gate.command, **conf}
        self.run = airflow.trigger(dag_id, conf)

    def starts(self):
        return Counter((self.directory / "starts").read_text().split())

    def mend(self):
        (self.directory / "mended").touch()

    def states(self):
        return {(task["task_id"], task["map_index"]): task["state"] for task in self.run.tasks()}

    def row(self, label):
        [row] = [task for task in self.run.tasks() if label in str(task["rendered_map_index"])]
        return row["task_id"], row["map_index"]


@pytest.fixture(scope="module")
def stories(airflow, site):
    for kind, ssh in ROUTES.items():
        airflow.add_connection(f"tree_{kind}", **site.connection(kind, ssh=ssh, work_dir=site.directory()))
    airflow.add_dags(DAGS)
    stories = {kind: Story(airflow, site, "deep_tree", kind) for kind in ROUTES}
    stories["array"] = Story(airflow, site, "array_and_functions", "slurm")
    stories["shallow"] = Story(airflow, site, "shallow_tree", "slurm")
    trees = [stories[kind] for kind in ROUTES]

    for story in trees:
        wait_for(lambda story=story: story.gate.starts, PATIENCE, "the deep node", details=story.run.describe)
        story.run.wait_task("tree.finish", "deferred")
    airflow.triggerer.kill()
    for story in trees:
        story.gate.open()
    airflow.start_triggerer()

    for story in stories.values():
        story.run.wait(PATIENCE)
        story.before = {"states": story.states(), "starts": story.starts()}
        story.mend()
    for story in trees:
        story.run.clear(*story.row("flaky"), downstream=True)
    stories["array"].run.clear("array")
    stories["shallow"].run.clear("tree.start", downstream=True)
    for story in stories.values():
        story.run.wait(PATIENCE)
    return stories


@pytest.mark.parametrize("kind", ROUTES)
def test_failed_leaf_fails_its_row_and_finish_while_the_rest_outlives_a_killed_triggerer(stories, kind):
    story = stories[kind]
    failed = {task for task, state in story.before["states"].items() if state != "success"}
    assert failed == {story.row("flaky"), ("tree.finish", -1)}, story.run.describe()
    assert story.before["starts"] == {
        "root": 1,
        "flaky": 2,
        "steady": 1,
        "branch": 1,
        "deep": 1,
        "again": 1,
        "leaf": 1,
        "join": 1,
    }
    report = story.run.log("tree.finish", try_number=1)
    assert "1 of 9 nodes failed, and 1 that wait on them have not run" in report
    assert "FileNotFoundError: not mended yet" in report
    assert "peak memory" in report


@pytest.mark.parametrize("kind", ROUTES)
def test_clearing_the_row_runs_only_that_node_and_what_waited_on_it(stories, kind):
    story = stories[kind]
    assert story.run.state() == "success", story.run.describe()
    assert story.run.xcom("tree.finish") == WHOLE
    assert story.starts() - story.before["starts"] == {"flaky": 1, "whole": 1}
    assert story.run.xcom("tree.finish", "statistics")["flaky"]["retries"] == 2


@pytest.mark.parametrize("kind", ROUTES)
def test_row_has_its_nodes_output_and_messages(stories, kind):
    story = stories[kind]
    task_id, map_index = story.row("steady")
    log = story.run.log(task_id, map_index=map_index)
    assert "[stdout] printed by steady" in log
    assert "logged by steady" in log


def test_empty_plan_skips_the_later_waves_and_clearing_start_begins_afresh(stories):
    story = stories["shallow"]
    assert story.before["starts"] == {"root": 1, "child": 1}
    assert story.before["states"]["tree.plan_4", -1] == "skipped"
    # The second tree is smaller, so a row from the first is left over.
    assert story.run.state() == "success", story.run.describe()
    assert story.starts() == {"root": 2, "child": 1}
    assert story.run.xcom("tree.finish") == "alone"
    assert story.states()["tree.wave_2", 0] in ("removed", "skipped")


def test_clearing_a_failed_array_reruns_only_its_failed_items(stories):
    story = stories["array"]
    assert story.before["states"]["array", -1] == "failed"
    assert "1 of 3 items failed" in story.run.log("array", try_number=1)
    assert story.starts() == {"0": 1, "1": 2, "2": 1}
    assert story.run.xcom("array") == [10, 20, 30]
    assert story.run.xcom("empty") == []


def test_functions_run_in_the_clusters_python_with_mapped_and_upstream_arguments(stories):
    run = stories["array"].run
    assert run.xcom("gather") == {"total": 14, "has_airflow": False, "run_id": run.run_id}
    assert "    raise KeyError(name)" in run.log("raises")
    assert "The argument when[0] is neither JSON nor can it be pickled: DAG is Airflow's" in run.log("odd_argument")
    assert run.task("odd_argument")["try_number"] == 1
