"""Python functions, arrays of them and trees, on the real schedulers. The site's Python is not Airflow's."""

import sys
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest
from airflow.sdk import task
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_batch import InvalidInput, JobFailed, cluster_file
from tests.cluster.tree.arithmetic import halves
from tests.testbed.backend import on
from tests.testbed.in_worker import Run
from tests.testbed.pythons import OLDEST, python_of

BONUS = 100


@dataclass
class Model:
    weights: Path

    def score(self, value):
        return int(self.weights.read_text()) * value + BONUS


def train(data):
    Path("weights").write_text(data.read_text())
    return {"model": Model(Path("weights")), "python": sys.version_info[:2]}


def score(item, model):
    Path("score").write_text(str(model.score(item["day"].day)))
    return [Path("score"), bytes([item["day"].day])]


def gather(job, scores, model):
    if len(scores) == 1:
        [[file, day]] = scores
        Path("sum").write_text(file.read_text())
        return Path("sum"), Model(Path("sum")).score(day[0]) - model.score(0)
    for half in halves(scores):
        job.add_child(gather, half, model=model)
    return job.follow_on(add_up)


def add_up(job, results):
    return [[int(file.read_text()), number] for file, number in results]


@pytest.mark.parametrize(
    ("backend", "extra"),
    [("local", {}), ("slurm-ssh", {}), ("htcondor", {"file_transfer": True})],
    indirect=["backend"],
    ids=["local", "slurm", "transfer"],
)
def test_objects_and_files_pass_from_a_function_through_an_array_to_a_tree(backend, extra):
    (data := backend.directory / "data").write_text("3")
    run = Run(backend.connect(**extra), python="python3" if backend.site else python_of(OLDEST))
    trained = run.call(task.batch, train, cluster_file(data)).value
    if not backend.site or backend.site.slurm_release > (22, 5):  # Debian 12's Python may be ours too
        assert tuple(trained["python"]) != sys.version_info[:2]
    items = [{"day": date(2030, 1, day)} for day in (1, 2)]
    scores = run.call(task.batch_array, score, items, model=trained["model"]).value
    assert [Path(file["path"]).read_text() for file, _ in scores] == ["103", "106"]
    python = run.dag.default_args["python"]
    tree = run.tree("tree", root=gather, args=[scores], kwargs={"model": trained["model"]}, python=python)
    assert tree.value == [[103, 103], [106, 212]]


@on("local")
def test_array_of_numpy_reaches_every_item_and_only_its_reference_reaches_airflow(backend):
    def make():
        import numpy

        return numpy.arange(4_000_000)

    def pick(job, index, numbers):
        job.log(f"picking {index}")
        return numbers[index]

    run = Run(backend.conn_id, python=sys.executable)
    made = run.call(task.batch, make).value
    assert len(str(made)) < 1000 < 32_000_000 < Path(made["path"]).stat().st_size
    assert run.call(task.batch_array, pick, index=[0, 3_999_999], numbers=made).value == [0, 3_999_999]


@on("local")
def test_failures_name_the_users_line_or_the_cause(backend):
    def invert(number):
        return 1 / number

    def by_number() -> dict[int, int]:
        return {1: 2}

    run, line = Run(backend.conn_id), invert.__code__.co_firstlineno + 1
    with pytest.raises(JobFailed, match=rf'test_functions.py", line {line}, in invert\n +return 1 / number'):
        run.call(task.batch, invert, 0)
    with pytest.raises(JobFailed, match=rf"(?s)1 of 2 items failed.*line {line}, in invert"):
        run.call(task.batch_array, invert, [1, 0])
    with pytest.raises(InvalidInput, match="items must be a list, not set"):
        run.call(task.batch_array, invert, {1})
    with pytest.raises(AirflowFailException, match="multiple_outputs"):
        run.call(task.batch, by_number)
    with pytest.raises(InvalidInput, match="multiple_outputs cannot be used"):
        task.batch_array(multiple_outputs=True)
    assert run.call(task.batch_array, invert, []).value == []
