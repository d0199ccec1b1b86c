"""Run an example DAG on this machine, with no Airflow server and no scheduler, and print what its jobs return."""

import contextlib
import importlib
import json
import os
import sys
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent


@contextlib.contextmanager
def output_to(log):
    """Airflow is talkative, and so are the processes that it starts. Yields the real stdout."""
    with os.fdopen(os.dup(1), "w", buffering=1) as console, log.open("w") as file:
        stderr = os.dup(2)
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
        try:
            yield console
        finally:
            sys.stdout.flush()
            os.dup2(console.fileno(), 1)
            os.dup2(stderr, 2)


def run(example, console):
    from airflow.models.xcom import XComModel
    from airflow.utils.db import upgradedb
    from airflow.utils.session import create_session

    print("Setting up Airflow's database...", file=console)
    upgradedb()
    dag = importlib.import_module(example).dag
    print(f"Running the DAG {dag.dag_id} on the local backend...\n", file=console)
    dag_run = dag.test()

    with create_session() as session:
        rows = session.scalars(XComModel.get_many(run_id=dag_run.run_id, dag_ids=dag.dag_id, key="return_value"))
        results = {(row.task_id, row.map_index): row.value for row in rows}
        tasks = [each for each in dag_run.get_task_instances(session=session) if each.state != "skipped"]
    for each in sorted(tasks, key=lambda each: (each.end_date is None, each.end_date)):
        name = each.task_id + (f"[{each.map_index}]" if each.map_index >= 0 else "")
        label = each.rendered_map_index if each.map_index >= 0 and not each.rendered_map_index.isdigit() else ""
        result = results.get((each.task_id, each.map_index))
        shown = "" if result is None else json.dumps(result)
        print(f"  {name:<16} {label:<50} {each.state:<8} {shown[:60]}".rstrip(), file=console)
    return dag_run.state


def main(example="merge_sort"):
    began = time.monotonic()
    home = Path(os.environ.get("DEMO_HOME", ".demo")).resolve()
    home.mkdir(exist_ok=True)
    connection = {"conn_type": "batch_local", "extra": {"work_dir": str(home / "work"), "poll_interval": 0.2}}
    for name in [name for name in os.environ if name.startswith("AIRFLOW")]:  # never touch a real installation
        del os.environ[name]
    os.environ |= {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(EXAMPLES),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW_CONN_BATCH_LOCAL": json.dumps(connection),
    }
    with output_to(home / "airflow.log") as console:
        state = run(example, console)
    print(f"\nThe run ended in {state} after {time.monotonic() - began:.0f} s.")
    print(f"Airflow's log is {home / 'airflow.log'}; the jobs' files are in {home / 'work'}.")
    return state != "success"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
