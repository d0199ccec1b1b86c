"""Run the Python blocks of Markdown pages against a new Airflow home, and print what their DAGs return as JSON."""

import json
import os
import re
import sys
from pathlib import Path

import airflow_provider_batch
from tests.docs.pages import blocks_of


def main(report, *pages):
    from airflow.dag_processing.dagbag import DagBag
    from airflow.models.xcom import XComModel
    from airflow.sdk import DAG, task
    from airflow.utils.db import upgradedb
    from airflow.utils.session import create_session

    upgradedb()
    folder = Path(os.environ["AIRFLOW__CORE__DAGS_FOLDER"])
    sys.path.append(str(folder))
    for page in map(Path, pages):
        names = {name: getattr(airflow_provider_batch, name) for name in airflow_provider_batch.__all__}
        names["task"] = task
        for number, block in enumerate(blocks_of("python", page)):
            if module := re.match(r"# (\w+\.py)", block):
                (folder / module[1]).write_text(block)
            elif "with DAG(" in block:
                (folder / f"{page.stem.lower()}_{number}.py").write_text(block)
            else:  # plain Python, or an operator on its own, which is built but not run
                with DAG("fragment"):
                    exec(compile(block, str(page), "exec"), names)

    bag = DagBag(folder)
    found = {"import_errors": bag.import_errors}
    for dag in bag.dags.values():
        run = dag.test()
        with create_session() as session:
            rows = session.scalars(XComModel.get_many(run_id=run.run_id, dag_ids=dag.dag_id, key="return_value"))
            found[dag.dag_id] = {"state": run.state, **{row.task_id: row.value for row in rows}}
    Path(report).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
