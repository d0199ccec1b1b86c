"""Airflow's database, as the view, ``reap`` and ``clean`` read it. These calls block."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection
from typing import Any

from sqlalchemy import select

from airflow_provider_batch._admin.inventory import TaskRecord
from airflow_provider_batch._airflow.compat_server import (
    Connection,
    DagModel,
    DagRun,
    State,
    TaskInstance,
    TaskScope,
    Variable,
    _get_worker_state_store_backend,
    _unwrap_external_ref,
    create_session,
    get_state_backend,
)
from airflow_provider_batch._model import attempt
from airflow_provider_batch._model.errors import Unreadable
from airflow_provider_batch._model.key import Owner, owner_prefix_of, run_prefix, task_prefix


class Database:
    """Among other things, the ``TaskRecords`` of a real Airflow."""

    def is_empty(self) -> bool:
        with create_session(scoped=False) as session:
            return session.scalar(select(DagModel.dag_id).limit(1)) is None

    def owners(self, deployment: str | None, keys: Collection[str]) -> dict[str, Owner]:
        # A key holds digests of the names, so we try names until they fit, the newest run first.
        missing = {key.rsplit(":", 4)[0] + ":" for key in keys}
        tasks = {}
        with create_session(scoped=False) as session:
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
        with create_session(scoped=False) as session:
            query = select(TaskInstance.state, TaskInstance.max_tries, TaskInstance.try_number, DagRun.clear_number)
            is_owner = [getattr(TaskInstance, name) == value for name, value in vars(owner).items()]
            query = query.join(TaskInstance.dag_run).where(*is_owner)
            if (row := session.execute(query).one_or_none()) is None:
                return None
        job, tree = self.entries(owner)
        return TaskRecord(
            row.state, row.state in State.finished, row.max_tries, job, tree, row.try_number, row.clear_number
        )

    def entries(self, owner: Owner) -> list[Any]:
        """A task's ``batch_job`` and ``batch_tree``, wherever Airflow is set to keep them. None for a missing one."""
        scope, backend = TaskScope(**vars(owner)), get_state_backend()
        with create_session(scoped=False) as session:
            stored = [backend.get(scope, key, session=session) for key in (attempt.STORE_KEY, attempt.TREE_STORE_KEY)]
        return [_followed(json.loads(each)) if each else None for each in stored]

    def is_run_unfinished(self, owner: Owner) -> bool:
        with create_session(scoped=False) as session:
            state = session.scalar(select(DagRun.state).filter_by(dag_id=owner.dag_id, run_id=owner.run_id))
        return state is not None and state not in State.finished_dr_states

    def passwords_and_extras(self) -> list[tuple[str, dict[str, Any]]]:
        found = []
        with create_session(scoped=False) as session:
            for number in session.scalars(select(Connection.id)).all():
                with contextlib.suppress(Exception):  # under an old Fernet key; then no task can have used it either
                    connection = session.get_one(Connection, number)
                    found.append((connection.password or "", connection.extra_dejson))
        return found

    def variables(self) -> dict[str, str]:
        with create_session(scoped=False) as session:
            return {variable.key: variable.val or "" for variable in session.scalars(select(Variable))}


def _followed(stored: Any) -> Any:
    """Workers with a backend of their own give Airflow only a reference to the value."""
    if not (isinstance(stored, dict) and (reference := _unwrap_external_ref(stored))):
        return stored
    try:
        if backend := _get_worker_state_store_backend():
            return backend.deserialize_task_state_store_from_ref(reference)
        why = "it is not set here"
    except Exception as error:  # whatever that backend's storage raises
        why = f"{type(error).__name__}: {error}"
    raise Unreadable(f"The task's entry is kept by [workers] state_store_backend, which cannot be read: {why}")
