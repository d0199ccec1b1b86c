"""Tasks defer on the release, Airflow is restarted on today's code, and they finish."""

import json
import os

from tests.released.release import unpack
from tests.testbed.scenario import Scenario


def test_job_array_and_tree_that_the_release_deferred_finish_after_an_upgrade(airflow, site, tmp_path):
    with Scenario(airflow, site, "upgrade") as scenario:
        conn_id = scenario.connect("slurm_ssh")
        scenario.add_line("from airflow_provider_batch import BatchArrayOperator")
        job = scenario.add("job", "slurm_ssh", conn_id=conn_id, then='echo 7 > "$BATCH_RESULT"')
        square = 'echo $((BATCH_ITEM ** 2)) > "$BATCH_RESULT"'
        array = scenario.add(
            "array", "slurm_ssh", conn_id=conn_id, operator="BatchArrayOperator", items=[2, 3], then=square
        )
        tree, root, last = (scenario.watch(name, "slurm_ssh") for name in ("tree.finish", "root", "last"))
        spawned = [{"child": {"command": f'{tree.gate.command}; echo {each} > "$BATCH_RESULT"'}} for each in (1, 2)]
        spawned.append({"follow_on": {"command": f'{last.gate.command}; cp "$BATCH_CHILD_RESULTS" "$BATCH_RESULT"'}})
        command = "\n".join([root.gate.command, "cat >>$BATCH_SPAWN <<'END'", *map(json.dumps, spawned), "END"])
        scenario.add_line(f"JobTree('tree', conn_id={conn_id!r}, command={command!r}, waves=0)")
        root.gate.open()
        starts = {"job": 1, "array": 2, "tree.finish": 2}

        today = airflow.environment["PYTHONPATH"]
        try:
            airflow.restart(PYTHONPATH=f"{unpack(tmp_path)}{os.pathsep}{today}")
            scenario.start()
            for name, count in starts.items():
                scenario[name].gate.wait_started(count)
                scenario[name].wait("deferred")
            entries = airflow.sql("SELECT value FROM task_state_store WHERE dag_id = %s", scenario.dag_id)
        finally:
            airflow.restart(PYTHONPATH=today)
        assert ["clear_number" in value for [value] in entries] == [False] * 4, "The release stored no such field"

        scenario.open_gates()
        for name, count in starts.items():
            scenario[name].assert_ends("success", tries=1, starts=count)
        assert (root.gate.starts, last.gate.starts) == (1, 1)
        assert (job.xcom(), array.xcom(), tree.xcom()) == (7, [4, 9], [1, 2])
