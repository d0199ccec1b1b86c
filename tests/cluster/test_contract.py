"""What every scheduler and client must do."""

import pytest

from airflow_provider_batch import JobSpec, SubmitRefused
from airflow_provider_batch.testing import SchedulerContract
from tests.testbed.backend import on


class TestContract(SchedulerContract):
    pass


@on("slurm", "slurm-ssh")
def test_unknown_partition_is_refused_at_once_and_leaves_no_job(backend):
    before = set(backend.site.live_jobs("slurm"))
    with pytest.raises(SubmitRefused, match="partition") as refusal:
        backend.hook.submit(JobSpec(command="true", partition="nope"))
    assert refusal.value.permanent
    assert set(backend.site.live_jobs("slurm")) <= before
