import pytest

from tests.cluster.slurm.driver import use_pyslurm
from tests.testbed.backend import Backend

# Name: connection type, and a function from the site to further arguments of Backend.
BACKENDS = {
    "local": ("batch_local", None),
    "slurm": ("slurm", lambda site: {}),
    "slurm-ssh": ("slurm", lambda site: {"ssh": True}),
    "slurm-rest": ("slurm", lambda site: {"extra": {"client": "rest", "rest_url": site.rest_url, "token": site.jwt}}),
    "slurm-pyslurm": ("slurm", lambda site: {"extra": {"client": "pyslurm", "token": site.jwt}}),
    "htcondor": ("htcondor", lambda site: {}),
    "htcondor-ssh": ("htcondor", lambda site: {"ssh": True}),
    "htcondor-bindings": (
        "htcondor",
        lambda site: {"extra": {"client": "bindings", "pool": site.collector, "token": site.token}},
    ),
    "gridengine": ("gridengine", lambda site: {}),
    "gridengine-ssh": ("gridengine", lambda site: {"ssh": True}),
}


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch, tmp_path):
    """Each backend in turn. Choose some with ``tests.testbed.backend.on``."""
    kind, arguments = BACKENDS[request.param]
    if arguments is None:
        backend = Backend(kind, tmp_path, monkeypatch)
    else:
        site = request.getfixturevalue("site")
        if request.param == "slurm-pyslurm":
            use_pyslurm(site, monkeypatch)
        backend = Backend(kind, site.directory(), monkeypatch, site, **arguments(site))
    yield backend
    backend.clean_up()
