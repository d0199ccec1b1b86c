"""Airflow's internals are imported in two files, so a new release of Airflow can break only those."""

import ast
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import airflow.sdk
import pytest

import airflow_provider_batch

SOURCE = Path(airflow_provider_batch.__file__).parent
COMPAT = [SOURCE / "_airflow/compat.py", SOURCE / "_airflow/compat_server.py"]
PUBLIC = {
    "airflow.sdk": set(airflow.sdk.__all__),
    "airflow.sdk.exceptions": {
        f"Airflow{name}"
        for name in ("FailException", "NotFoundException", "SensorTimeout", "SkipException", "TaskTimeout")
    },
    "airflow.sdk.plugins_manager": {"AirflowPlugin"},
    "airflow.triggers.base": {"BaseTrigger", "TriggerEvent"},
}


def airflow_imports(tree):
    """Each as (module, name). A module that is imported whole, or by a string, has no name."""
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            found += [(node.module or "", each.name) for each in node.names]
        elif isinstance(node, ast.Import):
            found += [(each.name, None) for each in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            found += [(each.value, None) for each in node.args[:1] if isinstance(each, ast.Constant)]
    return [each for each in found if each[0].partition(".")[0] == "airflow"]


def internals_in(code):
    return [(module, name) for module, name in airflow_imports(ast.parse(code)) if name not in PUBLIC.get(module, ())]


def test_only_the_compat_files_import_internals():
    assert {path for path in SOURCE.rglob("*.py") if internals_in(path.read_text())} == set(COMPAT)


@pytest.mark.parametrize(
    ("code", "is_internal"),
    [
        ("from airflow.sdk import DAG", False),
        ("import airflow_provider_batch", False),
        ("from airflow.sdk import execution_time", True),
        ("def late():\n    from airflow.models import DagRun", True),
        ("import airflow.sdk", True),
        ("importlib.import_module('airflow.settings')", True),
    ],
)
def test_internals_are_told_from_public_names(code, is_internal):
    assert bool(internals_in(code)) is is_internal


@pytest.mark.parametrize(
    ("module", "name"), sorted({each for path in COMPAT for each in airflow_imports(ast.parse(path.read_text()))})
)
def test_this_airflow_has_the_name(module, name):
    assert hasattr(__import__(module, fromlist=[name]), name)


@pytest.mark.parametrize("path", COMPAT, ids=lambda path: path.stem)
def test_names_at_run_time_are_those_that_mypy_sees(path):
    compat = import_module(f"airflow_provider_batch._airflow.{path.stem}")
    [for_mypy] = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.If)]
    for module, name in airflow_imports(for_mypy):
        assert getattr(compat, name) is getattr(import_module(module), name)


def test_compat_files_import_nothing_of_airflow_until_asked():
    code = "import sys, airflow_provider_batch._airflow.compat_server; sys.exit('airflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
