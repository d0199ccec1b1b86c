import pytest

from tests.cluster.slurm.driver import Driver, use_pyslurm


@pytest.fixture
def connect(site):
    """Makes drivers. Whatever they leave in the queue is cancelled afterwards."""
    drivers = []
    before = set(site.live_jobs("slurm"))

    def connect(**extra):
        drivers.append(Driver(site, **extra))
        return drivers[-1]

    yield connect
    for driver in drivers:
        driver.disconnect()
    if left := {job.partition("_")[0] for job in set(site.live_jobs("slurm")) - before}:
        site.user("scancel", *left)


@pytest.fixture
def slurm(connect):
    return connect()


@pytest.fixture(params=["cli", "rest", "pyslurm"])
def client(request, connect, site, monkeypatch):
    """A driver for each client in turn."""
    if request.param == "pyslurm":
        use_pyslurm(site, monkeypatch)
    return connect(
        client=request.param, token=site.jwt, **({"rest_url": site.rest_url} if request.param == "rest" else {})
    )


@pytest.fixture
def wrapped(connect, tmp_path, site):
    """A driver for a site that has put shell scripts in front of Slurm's commands. `$real` is the command itself."""

    def wrapped(**scripts):
        for name, body in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/bash\nPATH=${{PATH#*:}} real={name}\n{body}\n")
            (tmp_path / name).chmod(0o755)
        return connect(login_setup=f"PATH={tmp_path}:$PATH")

    return wrapped
