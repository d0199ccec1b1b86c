"""Running again the elements of a script's array that failed."""

import json
from pathlib import Path

import pytest

from airflow_provider_batch import JobSpec
from airflow_provider_batch._schedulers.slurm import arrays
from airflow_provider_batch.testing import Backend


@pytest.fixture
def resubmitted(tmp_path, monkeypatch):
    """What is said, and the new job's options, for a script whose element 1 fails."""
    with Backend("batch_local", tmp_path, monkeypatch, extra={"poll_interval": 0.1}) as backend:

        def resubmitted(lines, **options):
            script = tmp_path / "array.sbatch"
            script.write_text(f'#!/bin/sh\n{lines}\n[ "$SLURM_ARRAY_TASK_ID" != 1 ]\n')
            handle = backend.submit(script=str(script), options=options)
            backend.hook.wait([handle], timeout=120)
            [result] = backend.hook.resubmit([handle])
            backend.hook.wait([result.handle], timeout=120)
            described = json.loads(Path(result.handle["directory"], ".batch/job.json").read_text())
            return result.detail, described["spec"].get("options", {})

        yield resubmitted


@pytest.mark.parametrize(
    ("lines", "options", "array"),
    [
        ("#SBATCH -a 0-1%2", {}, "1%2"),
        ("#SBATCH --array=0-1%2", {"a": "0-1%3"}, "1%3"),
        ("#SBATCH --array=0-1%2", {"array": "0-1"}, "1"),
        ("##SBATCH --array=0-99%50\n#SBATCH --array=0-1%2", {}, "1%2"),
        ("#SBATCH --array=0-1\n: $((a = 7%4))", {}, "1"),
    ],
)
def test_failed_elements_keep_the_throttle_that_was_in_force(resubmitted, lines, options, array):
    assert resubmitted(lines, **options)[1] == {"array": array}


def test_script_that_reads_the_size_of_its_array_runs_again_as_a_whole(resubmitted):
    detail, options = resubmitted("#SBATCH --array=0-1\necho $SLURM_ARRAY_TASK_COUNT")
    assert "with all its 2 jobs: the script reads SLURM_ARRAY_TASK_COUNT" in detail
    assert options == {}


@pytest.mark.parametrize(
    "work",
    [
        {"command": "./part $SLURM_ARRAY_TASK_MAX"},
        {"command": ["sh", "-c", "./part $SLURM_ARRAY_TASK_MAX"]},
        {"command": "./part $LAST", "setup": "LAST=$SLURM_ARRAY_TASK_MAX"},
    ],
)
def test_command_that_reads_the_size_of_its_array_is_not_narrowed_either(work):
    spec = JobSpec(**work, options={"array": "0-3"})
    assert "reads SLURM_ARRAY_TASK_MAX" in arrays.narrowed(spec, spec.options, "", [1])
