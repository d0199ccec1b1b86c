import pytest

from tests.testbed.airflow import Airflow


@pytest.fixture(scope="session")
def airflow(site):
    with Airflow(site) as airflow:
        yield airflow


@pytest.fixture(autouse=True)
def _one_triggerer_afterwards(request):
    """Whatever a test did to the triggerers, the next test finds exactly one."""
    airflow = request.getfixturevalue("airflow") if "airflow" in request.fixturenames else None
    yield
    if airflow:
        airflow.restore_triggerer()
