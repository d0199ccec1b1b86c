"""Tasks, and options by connection type, on the local backend."""

from pathlib import Path

import pytest

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import State

RANKS = "srun bash -c 'echo $SLURM_PROCID/$SLURM_NTASKS/$SLURM_CPUS_PER_TASK'"


@pytest.mark.parametrize("tasks", [{"ntasks": 2}, {"nodes": 2, "ntasks_per_node": 1}], ids=str)
def test_srun_starts_each_task_of_a_command(backend, tasks):
    status = backend.run(RANKS, cpus=3, **tasks)
    assert sorted(Path(status.stdout).read_text().split()) == ["0/2/3", "1/2/3"]
    assert status.requested == Resources(cpus=3, ntasks=2)


def test_script_reports_its_cpus_for_each_task(backend, tmp_path):
    (script := tmp_path / "a.sbatch").write_text(f"#!/bin/bash\n#SBATCH -n 4 -c 3\n{RANKS}\n")
    status = backend.run(script=str(script), ntasks=2)
    assert sorted(Path(status.stdout).read_text().split()) == ["0/2/3", "1/2/3"]
    assert status.requested == Resources(cpus=3, ntasks=2)


def test_every_task_takes_slots(backend, gate):
    wide, narrow = backend.start(gate.wait, ntasks=2), backend.start("true")
    assert backend.states(wide, narrow) == [State.RUNNING, State.QUEUED]
    assert "asks for 4 CPUs and there are 2 slots" in backend.rendered("true", ntasks=2, cpus=2).warnings[0]


def test_edit_gives_cpus_to_each_task_and_cannot_change_their_number(backend):
    handle = backend.held("true", ntasks=2)
    assert backend.edit([handle], Resources(cpus=3))[0].ok
    assert not backend.edit([handle], Resources(ntasks=4))[0].ok
    assert backend.statuses(handle)[0].requested == Resources(cpus=3, ntasks=2)


def test_gpus_and_the_tasks_of_a_submit_file_are_said_to_be_ignored(backend, tmp_path):
    assert backend.rendered("true", gpus="a100:2", ntasks=2).warnings == ("The local backend ignores gpus",)
    (file := tmp_path / "a.sub").write_text("executable = /bin/true\nenvironment = SLURM_NTASKS=many\nqueue\n")
    assert backend.rendered(submit_file=str(file), ntasks=2).warnings == ("The local backend ignores ntasks",)
    assert backend.statuses(backend.held(submit_file=str(file), ntasks=2))[0].requested.cpus == 1


@pytest.mark.parametrize(
    ("payload", "expected"),
    [("command", {"b": "local"}), ("script", {"a": "slurm", "b": "local"}), ("submit_file", {"a": 1, "b": "local"})],
)
def test_users_file_gets_the_options_of_the_scheduler_that_it_was_written_for(backend, payload, expected):
    options = {"slurm": {"a": "slurm", "b": "slurm"}, "htcondor": {"a": 1}, "batch_local": {"b": "local"}}
    assert backend.scheduler.options_of(JobSpec(**{payload: "x"}, options=options)) == expected
