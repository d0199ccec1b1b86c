import json
import subprocess
import sys

import pytest

LOAD_PLUGIN = """
import gc, json, sys
import airflow_provider_batch.ui.plugin
has_core = "airflow_provider_batch._site.poller" in sys.modules
print(json.dumps([has_core, gc.get_freeze_count() > 0]))
"""


@pytest.mark.parametrize(
    ("command", "has_core", "is_frozen"),
    [("triggerer", True, True), ("scheduler", True, False), ("dags", False, False)],
)
def test_plugin_loads_the_core_only_where_that_saves_work(command, has_core, is_frozen):
    answer = subprocess.run([sys.executable, "-c", LOAD_PLUGIN, command], capture_output=True, check=True, timeout=120)
    assert json.loads(answer.stdout.splitlines()[-1]) == [has_core, is_frozen]
