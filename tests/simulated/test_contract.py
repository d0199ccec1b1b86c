"""The tests that every real scheduler passes, on the fake one."""

import pytest

from airflow_provider_batch.testing import Backend, SchedulerContract, fake_cluster


class TestFakeScheduler(SchedulerContract):
    @pytest.fixture
    def backend(self, monkeypatch, tmp_path):
        with fake_cluster():
            yield Backend("fake", tmp_path, monkeypatch)
