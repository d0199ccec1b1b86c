"""The tests that every real scheduler passes, on the fake one."""

import pytest

from airflow_provider_batch import _schedulers
from tests.cluster import test_contract
from tests.fake.cluster import FakeCluster
from tests.fake.real_nodes import RealNodes
from tests.fake.scheduler import FakeScheduler
from tests.testbed.backend import Backend


def _is_for_every_backend(test):
    return not any(mark.name == "parametrize" and mark.args[0] == "backend" for mark in getattr(test, "pytestmark", ()))


globals().update(
    {
        name: test
        for name, test in vars(test_contract).items()
        if name.startswith("test_") and _is_for_every_backend(test)
    }
)


@pytest.fixture
def backend(monkeypatch, tmp_path):
    cluster = FakeCluster(RealNodes())
    monkeypatch.setattr(_schedulers, "connect", lambda settings, transport: FakeScheduler(settings, transport, cluster))
    yield Backend("batch_local", tmp_path, monkeypatch)
    for job in list(cluster.unfinished.values()):
        cluster.cancel(job)
