import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

import airflow_provider_batch
from airflow_provider_batch._model.settings import Settings
from tests.docs.pages import PAGES, PROJECT, TUTORIAL, blocks_of


def test_code_in_the_manual_runs_and_gives_the_right_results(tmp_path):
    (tmp_path / "dags").mkdir()
    local = json.dumps(
        {"conn_type": "batch_local", "extra": {"work_dir": str(tmp_path / "work"), "poll_interval": 0.2}}
    )
    env = {
        **os.environ,
        "HOME": str(tmp_path),
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__DAGS_FOLDER": str(tmp_path / "dags"),
        "AIRFLOW_CONN_BATCH_LOCAL": local,
        "AIRFLOW_CONN_HPC": local,
    }
    with_own_tests = (TUTORIAL.name, "testing.md", "write-a-scheduler.md")
    pages = [page for page in PAGES if page.name not in with_own_tests]
    argv = [sys.executable, "-m", "tests.docs.run_pages", tmp_path / "report.json", *pages]
    ended = subprocess.run(argv, cwd=PROJECT, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert ended.returncode == 0, ended.stdout[-5000:]

    report = json.loads((tmp_path / "report.json").read_text())
    assert report.pop("import_errors") == {}
    assert {dag["state"] for dag in report.values()} == {"success"}, ended.stdout[-5000:]
    published = [float(line) for line in (tmp_path / "masses/all.txt").read_text().split()]
    assert published == sorted(random.Random(seed).gauss(125, 2) for seed in range(100))
    assert (report["operators"]["total"], report["tree"]["add.finish"]) == (4, 6)
    assert (report["functions"]["distance"], report["like_bash"]["count"]) == ([4, 0, 6], "3")


def test_every_example_dag_imports(monkeypatch):
    from airflow.dag_processing.dagbag import DagBag

    examples = PROJECT / "example_dags"
    monkeypatch.syspath_prepend(examples)
    bag = DagBag(examples)
    assert bag.import_errors == {}
    with_dags = {file for file in examples.glob("*.py") if re.search(r"\bDAG\(|@dag\b", file.read_text())}
    assert {Path(dag.fileloc) for dag in bag.dags.values()} == with_dags


def test_extras_in_the_recipes_are_valid_and_every_extra_is_listed():
    page = PROJECT / "docs/connections.md"
    recipes = blocks_of("json", page)
    assert recipes
    for recipe in recipes:
        Settings.parse(json.loads(recipe), conn_id="recipe", conn_type="htcondor")
    assert [name for name in Settings.extra_names() if f"`{name}`" not in page.read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings]


def test_every_public_name_is_in_the_api_reference():
    shown = re.findall(r"^::: airflow_provider_batch\.(\w+)$", (PROJECT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(airflow_provider_batch.__all__) - set(shown) == set()
