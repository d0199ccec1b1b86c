import pytest

from tests.unit.local.backend import Backend


@pytest.fixture
def backend(tmp_path):
    backend = Backend(tmp_path / "work dir", slots=2)
    yield backend
    backend.stop()


class Gate:
    """Jobs that run `wait` stay until the test opens it."""

    def __init__(self, path):
        self.open = path.touch
        self.wait = f"until [ -e '{path}' ]; do sleep 0.02; done"


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
