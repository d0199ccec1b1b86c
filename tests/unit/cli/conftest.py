import pytest

from tests.testbed.backend import Backend
from tests.unit.cli.terminal import Terminal


@pytest.fixture
def backend(tmp_path, monkeypatch):
    backend = Backend("batch_local", tmp_path, monkeypatch, extra={"deployment": "ours", "poll_interval": 0.1})
    yield backend
    backend.clean_up()


@pytest.fixture
def batch(backend, capfd):
    return Terminal(backend.conn_id, capfd)
