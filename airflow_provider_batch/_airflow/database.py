"""Airflow's database, as the view, ``reap`` and ``clean`` read it. These calls block."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import ColumnElement, Text, cast, exists, inspect, select
from sqlalchemy.orm import Session

from airflow_provider_batch._admin.inventory import TaskRecord
from airflow_provider_batch._airflow.compat_server import (
    AssetDagRunQueue,
    AssetEvent,
    AssetPartitionDagRun,
    BaseXCom,
    Connection,
    DagCode,
    DagModel,
    DagRun,
    DagRunType,
    Log,
    PartitionedAssetKeyLog,
    RenderedTaskInstanceFields,
    State,
    TaskInstance,
    TaskScope,
    Variable,
    XComModel,
    _get_worker_state_store_backend,
    _unwrap_external_ref,
    create_session,
    get_state_backend,
    resolve_xcom_backend,
)
from airflow_provider_batch._model import attempt, conn_types
from airflow_provider_batch._model.errors import Unreadable
from airflow_provider_batch._model.key import Owner, owner_prefix_of, run_prefix, task_prefix
from airflow_provider_batch._model.references import MARKER

_ROWS_AT_ONCE = 50  # an XCom may have megabytes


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

    def state_and_try(self, owner: Owner) -> tuple[str | None, int]:
        with create_session(scoped=False) as session:
            row = session.execute(select(TaskInstance.state, TaskInstance.try_number).filter_by(**vars(owner))).first()
        return (row.state, row.try_number) if row else (None, 0)

    def xcom(self, owner: Owner, key: str) -> Any:
        """As it is stored, so with a custom backend it may be only the value's address."""
        with create_session(scoped=False) as session:
            return session.scalar(select(XComModel.value).filter_by(**vars(owner), key=key))

    def rendered_fields(self, owner: Owner) -> dict[str, Any]:
        """Only the task's own worker writes these."""
        with create_session(scoped=False) as session:
            return session.scalar(select(RenderedTaskInstanceFields.rendered_fields).filter_by(**vars(owner))) or {}

    def dag_source(self, owner: Owner) -> str:
        version = select(TaskInstance.dag_version_id).filter_by(**vars(owner)).scalar_subquery()
        with create_session(scoped=False) as session:
            return session.scalar(select(DagCode.source_code).where(DagCode.dag_version_id == version)) or ""

    def add_to_audit_log(self, event: str, owner: Owner, user: str, details: dict[str, Any]) -> None:
        with create_session(scoped=False) as session:
            session.add(Log(event, owner=user, owner_display_name=user, extra=json.dumps(details), **vars(owner)))

    def is_run_unfinished(self, owner: Owner) -> bool:
        with create_session(scoped=False) as session:
            state = session.scalar(select(DagRun.state).filter_by(dag_id=owner.dag_id, run_id=owner.run_id))
        return state is not None and state not in State.finished_dr_states

    def values_with_references(self) -> Iterator[tuple[str, Any]]:
        # In the order in which a reference moves on, so that one which moves meanwhile is still seen.
        with create_session(scoped=False) as session:
            if not inspect(session.connection()).get_table_names():  # `airflow batch run` needs no database
                return
            yield from _xcoms(session)
            yield from _queued_events(session)
            runs = select(DagRun.dag_id, DagRun.run_id).where(_is_unfinished())
            events = runs.add_columns(AssetEvent.extra).join(DagRun.consumed_asset_events)
            for what, query in {
                "an asset event": events.where(_has_reference(AssetEvent.extra)),
                "the conf": runs.add_columns(DagRun.conf).where(_has_reference(DagRun.conf)),
            }.items():
                for dag_id, run_id, value in _rows(session, query):
                    yield f"{what} of run {run_id!r} of DAG {dag_id!r}", value

    def batch_connection_ids(self) -> list[str]:
        with create_session(scoped=False) as session:
            stored = session.execute(select(Connection.conn_id, Connection.conn_type)).all()
        return [conn_id for conn_id, conn_type in stored if conn_type.replace("-", "_") in conn_types.installed()]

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


def _rows(session: Session, query: Any) -> Iterator[Any]:
    with session.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)) as rows:
        yield from rows


def _is_unfinished() -> ColumnElement[bool]:
    return DagRun.state.in_(State.unfinished_dr_states)


def _has_reference(column: Any) -> ColumnElement[bool]:
    return cast(column, Text).contains(MARKER)


def _xcoms(session: Session) -> Iterator[tuple[str, Any]]:
    """With a custom backend the database may have only a value's address, so every value is fetched."""
    backend = resolve_xcom_backend()
    names = ("dag_id", "run_id", "task_id", "map_index", "key", "value")
    query = select(*(getattr(XComModel, name) for name in names))
    query = query.join(DagRun, DagRun.id == XComModel.dag_run_id).where(_is_unfinished())
    for row in _rows(session, query.where(_has_reference(XComModel.value)) if backend is BaseXCom else query):
        where = f"an XCom of run {row.run_id!r} of DAG {row.dag_id!r}"
        try:
            value = row.value if backend is BaseXCom else backend.deserialize_value(row)
        except Exception as error:  # whatever that backend's storage raises
            raise Unreadable(
                f"Nothing is removed, since [core] xcom_backend cannot read {where}, {row.key!r} of task "
                f"{row.task_id!r}, which may refer to a job's files: {type(error).__name__}: {error}"
            ) from None
        yield where, value


def _queued_events(session: Session) -> Iterator[tuple[str, Any]]:
    """The queue names only the asset. The coming run gets all its events since the last run that assets triggered."""
    was_taken = exists().where(
        DagRun.dag_id == AssetDagRunQueue.target_dag_id,
        DagRun.run_type == DagRunType.ASSET_TRIGGERED,
        DagRun.run_after >= AssetEvent.timestamp,
        DagRun.run_after < AssetDagRunQueue.created_at,
    )
    whole = select(AssetDagRunQueue.target_dag_id, AssetEvent.extra).where(
        AssetEvent.asset_id == AssetDagRunQueue.asset_id, ~was_taken
    )
    partitioned = select(AssetPartitionDagRun.target_dag_id, AssetEvent.extra).where(
        AssetPartitionDagRun.created_dag_run_id.is_(None),
        PartitionedAssetKeyLog.asset_partition_dag_run_id == AssetPartitionDagRun.id,
        PartitionedAssetKeyLog.asset_event_id == AssetEvent.id,
    )
    for query in (whole, partitioned):
        for dag_id, extra in _rows(session, query.where(_has_reference(AssetEvent.extra))):
            yield f"an asset event that is queued for DAG {dag_id!r}", extra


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
