"""The tutorial, typed as it stands. Its `pip install` is in test_install.py."""

import sys
from pathlib import Path

import pytest

from tests.docs.pages import PROJECT, TUTORIAL, blocks_of
from tests.docs.reader import Reader


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """One who has done the steps that need no cluster."""
    reader = Reader(tmp_path_factory.mktemp("tutorial"), Path(sys.executable).parent)
    reader.export("PYTHONPATH", PROJECT)
    for step in (1, 2, 3):
        reader.follow(step)
    return reader


def test_steps_on_the_readers_machine_print_what_the_page_shows(reader):
    assert reader.lines_seen


def test_pipeline_moves_to_slurm_over_ssh(reader, site, shared_dir):
    site.require("slurm")
    own_values = {
        "login.example.org": site.ssh.host,
        '"port": 22': f'"port": {site.ssh.port}',
        '"me"': f'"{site.ssh.user}"',
        "~/.ssh/id_ed25519": site.ssh.key,
        "~/.ssh/known_hosts": site.ssh.known_hosts,
        "/scratch/me/airflow": shared_dir / "work",
    }
    reader.follow(4, own_values)
    assert reader.lines_seen == sum(len(block.splitlines()) for block in blocks_of("text", TUTORIAL))
    assert len(list(shared_dir.glob("work/jobs/primes/*/merge/*/all.txt"))) == 1
