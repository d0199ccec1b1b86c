"""What the XCom ``job`` says of a request whose tasks and GPU type the scheduler does not report."""

import pytest

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch.testing._scheduler import FakeScheduler
from tests.simulated.cases import JOB


@pytest.mark.parametrize(
    ("arguments", "reported_gpus", "expected"),
    [
        ({}, 1, (2, "a100")),
        ({}, None, (2, None)),
        ({"ntasks": 9, "gpus": "v100:1"}, 1, (4, "v100")),
        ({"options": {"slurm": {"ntasks": 3, "gres": "gpu:1"}}}, 1, (None, None)),
    ],
    ids=["defaults", "no GPUs here", "arguments within limits", "options may overrule defaults"],
)
def test_it_is_completed_by_what_is_known_to_have_been_asked(world, monkeypatch, arguments, reported_gpus, expected):
    monkeypatch.setattr(FakeScheduler, "_request", lambda *_: (Resources(gpus=reported_gpus), []))
    world.extra |= {"defaults": {"ntasks": 2, "gpus": "a100:1"}, "limits": {"ntasks": 4}}
    [run] = JOB.start(world, **arguments)
    requested = world.finish(run).xcoms["job"]["requested"]
    assert (requested["ntasks"], requested["gpu_type"]) == expected
