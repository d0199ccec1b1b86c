import json
import os
import subprocess
import sys

import pytest

from airflow_provider_batch.get_provider_info import get_provider_info

LOAD_PLUGIN = """
import gc, json, sys
import airflow_provider_batch.ui.plugin
wanted = ["_site.poller", "_schedulers.slurm.cli", "_schedulers.htcondor.cli", "_schedulers.local.scheduler"]
print(json.dumps([[f"airflow_provider_batch.{name}" in sys.modules for name in wanted], gc.get_freeze_count() > 0]))
"""


@pytest.mark.parametrize(
    ("command", "options", "has_core", "is_frozen"),
    [
        ("triggerer", {}, True, False),
        ("triggerer", {"preload": False, "triggerer_gc_freeze": True}, False, True),
        ("scheduler", {"triggerer_gc_freeze": True}, True, False),
        ("dags", {}, False, False),
    ],
)
def test_plugin_loads_the_core_only_where_that_saves_work(command, options, has_core, is_frozen):
    assert options.keys() <= get_provider_info()["config"]["batch"]["options"].keys()
    env = os.environ | {f"AIRFLOW__BATCH__{name.upper()}": str(value) for name, value in options.items()}
    argv = [sys.executable, "-c", LOAD_PLUGIN, command]
    answer = subprocess.run(argv, env=env, capture_output=True, check=True, timeout=120)
    assert json.loads(answer.stdout.splitlines()[-1]) == [[has_core] * 4, is_frozen]


def test_airflow_knows_our_options_and_their_defaults():
    argv = [sys.executable, "-m", "airflow", "config", "list", "--section", "batch", "--show-values"]
    listing = subprocess.run(argv, capture_output=True, check=True, text=True, timeout=120).stdout
    lines = [line.strip() for line in listing.split("[batch]")[1].strip().splitlines()]
    assert lines == ["preload = True", "triggerer_gc_freeze = False", "page_connections ="]
