"""The release whose interface and stored data must keep working. Its samples are never edited."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

COMMIT = "453ff3e"
PROJECT = Path(__file__).parents[2]
SAMPLES = Path(__file__).with_name("samples")


def unpack(directory):
    """Put the release's package in a directory, for the front of PYTHONPATH. Needs a clone with history."""
    command = ["git", "-C", PROJECT, "archive", COMMIT, "airflow_provider_batch"]
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")
    return directory


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text())
