"""Airflow's database, as ``reap`` and ``clean`` ask it."""

from __future__ import annotations

import json
from collections.abc import Collection

from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.state import TaskScope, get_state_backend
from airflow.utils.session import create_session
from airflow.utils.state import State
from sqlalchemy import select

from airflow_provider_batch._admin.inventory import TaskRecord
from airflow_provider_batch._model import attempt
from airflow_provider_batch._model.key import Owner, owner_prefix_of, run_prefix, task_prefix


class Database:
    """The ``TaskRecords`` of a real Airflow."""

    def is_empty(self) -> bool:
        with create_session() as session:
            return session.scalar(select(DagModel.dag_id).limit(1)) is None

    def owners(self, deployment: str | None, keys: Collection[str]) -> dict[str, Owner]:
        # A key holds digests of the names, so we try names until they fit, the newest run first.
        missing = {key.rsplit(":", 4)[0] + ":" for key in keys}
        tasks = {}
        with create_session() as session:
            runs = []
            newest_first = select(DagRun.dag_id, DagRun.run_id).order_by(DagRun.id.desc())
            with session.execute(newest_first.execution_options(yield_per=1000)) as rows:
                for dag_id, run_id in rows:
                    if not missing:
                        break
                    if (prefix := run_prefix(deployment, dag_id, run_id)) in missing:
                        missing.remove(prefix)
                        runs.append((dag_id, run_id))
            for dag_id, run_id in runs:
                task_ids = select(TaskInstance.task_id).filter_by(dag_id=dag_id, run_id=run_id).distinct()
                for task_id in session.scalars(task_ids):
                    tasks[task_prefix(deployment, dag_id, run_id, task_id)] = (dag_id, run_id, task_id)
        owners = {}
        for key in keys:
            task, map_index, _ = owner_prefix_of(key).rsplit(":", 2)
            if names := tasks.get(f"{task}:"):
                owners[key] = Owner(*names, int(map_index))
        return owners

    def task(self, owner: Owner) -> TaskRecord | None:
        with create_session() as session:
            query = select(TaskInstance.state, TaskInstance.max_tries, TaskInstance.try_number, DagRun.clear_number)
            query = query.select_from(TaskInstance).filter_by(**vars(owner)).join(TaskInstance.dag_run)
            if (row := session.execute(query).one_or_none()) is None:
                return None
            scope, backend = TaskScope(**vars(owner)), get_state_backend()
            stored = [backend.get(scope, key, session=session) for key in (attempt.STORE_KEY, attempt.TREE_STORE_KEY)]
        job, tree = (json.loads(each) if each else None for each in stored)
        return TaskRecord(
            row.state, row.state in State.finished, row.max_tries, job, tree, row.try_number, row.clear_number
        )

    def is_run_unfinished(self, owner: Owner) -> bool:
        with create_session() as session:
            state = session.scalar(select(DagRun.state).filter_by(dag_id=owner.dag_id, run_id=owner.run_id))
        return state is not None and state not in State.finished_dr_states
