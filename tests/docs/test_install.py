"""The package as users get it, in an environment that knows nothing of the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.docs.pages import PROJECT
from tests.docs.reader import Reader

pytestmark = pytest.mark.timeout(1200)


def run(*argv, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "AIRFLOW", "GIT_"))}
    ended = subprocess.run(argv, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert ended.returncode == 0, ended.stdout[-5000:]
    return ended.stdout


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """A repository of the working tree's files, the examples apart from it, and an empty environment."""
    place = tmp_path_factory.mktemp("install")
    repository = place / "repository"
    unwanted = shutil.ignore_patterns("__pycache__")
    shutil.copytree(PROJECT / "airflow_provider_batch", repository / "airflow_provider_batch", ignore=unwanted)
    shutil.copytree(PROJECT / "example_dags", place / "example_dags", ignore=unwanted)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(PROJECT / name, repository)
    run("git", "init", cwd=repository)
    run("git", "add", ".", cwd=repository)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "All", cwd=repository)
    run(sys.executable, "-m", "venv", "venv", cwd=place)
    return place


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_the_tutorials_first_dag(place, source, tmp_path):
    requirement = f"git+{(place / 'repository').as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", place / "dist", cwd=place / "repository")
        [requirement] = (place / "dist").iterdir()
    pip = (place / "venv/bin/python", "-m", "pip")
    run(*pip, "install", "--no-compile", requirement, cwd=place)
    try:
        reader = Reader(tmp_path, place / "venv/bin")
        reader.follow(1)
        reader.follow(2)
        assert reader.lines_seen
        if source == "wheel":  # pip builds the same wheel from git
            assert '{"sorted": 100000,' in run(place / "venv/bin/python", "example_dags/run_demo.py", cwd=place)
    finally:  # its dependencies stay, since installing them takes a minute
        run(*pip, "uninstall", "--yes", "airflow-provider-batch", cwd=place)
