"""The pages on testing and on writing a scheduler. Their code is put in a folder of its own, and run there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_provider_batch import schedulers, testing
from tests.docs.pages import PROJECT, blocks_of

WRITING, TESTING = PROJECT / "docs/write-a-scheduler.md", PROJECT / "docs/testing.md"
ASK_AIRFLOW = """
import json
from airflow.providers_manager import ProvidersManager
from airflow.sdk import Connection
hook = Connection(conn_id="toy", conn_type="miniq").get_hook()
manager = ProvidersManager()
has_field = "extra__miniq__lane" in manager.connection_form_widgets
print(json.dumps([manager.hooks["miniq"].hook_name, has_field, hook.test_connection()]))
"""
WHOLE_DAG = """
from airflow.utils.db import upgradedb
from airflow_provider_batch.testing import fake_cluster
from word_counts import dag
upgradedb()
with fake_cluster("hpc") as cluster:
    state = dag.test().state
print(state, *(job.state for job in cluster.jobs))
"""


def write_files(page, folder):
    for block in blocks_of("python", page):
        (folder / re.match(r"# (\w+\.py)", block)[1]).write_text(block)


def python(*argv, cwd, **variables):
    env = {**os.environ, "AIRFLOW_HOME": str(cwd), **variables}
    ended = subprocess.run([sys.executable, *argv], cwd=cwd, env=env, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout[-5000:] + ended.stderr[-5000:]
    return ended.stdout.strip().rpartition("\n")[2]


def test_scheduler_in_a_package_of_its_own_passes_the_contract_and_is_known_to_airflow(tmp_path):
    source, installed, elsewhere = (tmp_path / name for name in ("source", "installed", "elsewhere"))
    for folder in (source, elsewhere):
        folder.mkdir()
    write_files(WRITING, source)
    (source / "pyproject.toml").write_text(*blocks_of("toml", WRITING))
    (source / "test_miniq.py").rename(elsewhere / "test_miniq.py")
    python("-m", "pip", "install", "--no-deps", "--target", installed, source, cwd=elsewhere)

    variables = {
        "PYTHONPATH": f"{installed}:{PROJECT}",
        "PATH": f"{Path(__file__).parent}:{os.environ['PATH']}",
        "MINIQ_HOME": str(tmp_path),
        "AIRFLOW_CONN_TOY": json.dumps({"conn_type": "miniq", "extra": {"work_dir": str(tmp_path / "work")}}),
    }
    count = sum(name.startswith("test_") for name in vars(testing.SchedulerContract))
    assert python("-m", "pytest", "-q", cwd=elsewhere, **variables).startswith(f"{count} passed")
    assert {job["lane"] for job in json.loads((tmp_path / "jobs.json").read_text()).values()} == {"tests"}

    name, has_field, (is_ok, message) = json.loads(python("-c", ASK_AIRFLOW, cwd=elsewhere, **variables))
    assert (name, has_field, is_ok) == ("Miniq", True, True)
    assert message.startswith("Miniq (miniq 1.0) answers")


def test_tests_of_a_dag_pass_and_the_whole_dag_runs_on_the_fake_cluster(tmp_path):
    write_files(TESTING, tmp_path)
    assert python("-m", "pytest", "-q", cwd=tmp_path).startswith("4 passed")
    folder = {"AIRFLOW__CORE__DAGS_FOLDER": str(tmp_path)}
    (tmp_path / "test_word_counts.py").unlink()
    assert python("-c", WHOLE_DAG, cwd=tmp_path, **folder) == "success succeeded succeeded"


@pytest.mark.parametrize("module", [schedulers, testing], ids=lambda module: module.__name__)
def test_every_public_name_is_in_a_reference(module):
    text = "".join(page.read_text() for page in (WRITING, TESTING, PROJECT / "docs/api.md"))
    shown = re.findall(r"(?m)^::: airflow_provider_batch\.(?:schedulers\.|testing\.)?(\w+)$", text)
    assert {name for name in module.__all__ if callable(getattr(module, name))} - set(shown) <= {"Action"}
