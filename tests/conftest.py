import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.testbed.site import Site
from tests.testbed.skipping import skip_if_unavailable

# Airflow reads these when it is first imported, and would otherwise write to ~/airflow.
os.environ["AIRFLOW_HOME"] = tempfile.mkdtemp(prefix="airflow-home-")
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
os.environ["SHELL"] = "/bin/sh"  # every submission starts a login shell, and a developer's own may be slow
atexit.register(shutil.rmtree, os.environ["AIRFLOW_HOME"], ignore_errors=True)

AIRFLOW_TESTS = Path(__file__).with_name("airflow")
FAST = ("tests/simulated/", "tests/unit/", "tests/released/")
# These start supervisors or many other processes, or sweep more cases than a quick check needs.
NOT_FAST = (
    *(
        f"tests/unit/{name}"
        for name in (
            "local/",
            "cli/",
            "test_environments",
            "test_login",
            "test_preloading",
            "test_transport",
            "test_wrapper",
        )
    ),
    "tests/simulated/test_campaign.py",
    "tests/simulated/test_storage_faults.py",
)


@pytest.hookimpl(tryfirst=True)  # before pytest-xdist reads the groups
def pytest_collection_modifyitems(items):
    """
    The tests that need Airflow share one, so they go to one worker; they take longest, so they start first.
    The others stay together by file, since many share the jobs of a module's fixture.
    """
    items.sort(key=lambda item: AIRFLOW_TESTS not in item.path.parents)
    for item in items:
        group = "airflow" if AIRFLOW_TESTS in item.path.parents else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
        if item.nodeid.startswith(FAST) and not item.nodeid.startswith(NOT_FAST):
            item.add_marker(pytest.mark.fast)


@pytest.fixture(scope="session")
def site():
    with skip_if_unavailable(), Site() as site:
        yield site


@pytest.fixture
def shared_dir(site):
    """An empty directory that has the same path here and on the site."""
    return site.directory()
