import pytest

from tests.cluster.htcondor.pool import Pool, bindings


@pytest.fixture(scope="module", autouse=True)
def site_has_htcondor(site):
    site.require("htcondor")


@pytest.fixture(scope="module", params=["cli", "bindings"])
def pool(request, site):
    """The scheduler through each client in turn."""
    with Pool(site, **(bindings(site) if request.param == "bindings" else {})) as pool:
        yield pool


@pytest.fixture(scope="module")
def cli(site):
    with Pool(site) as pool:
        yield pool
