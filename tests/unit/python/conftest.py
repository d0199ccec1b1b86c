import linecache
import sys

import dill  # noqa: F401 (it changes how the standard pickler works, and Airflow may have imported it)
import pytest

from tests.unit.python.folder import DagFolder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (dags := tmp_path / "dags").mkdir()
    monkeypatch.setattr(sys, "path", [*sys.path, str(dags)])  # where Airflow puts it
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield (folder := DagFolder(dags))
    folder.forget_modules()
    linecache.clearcache()
