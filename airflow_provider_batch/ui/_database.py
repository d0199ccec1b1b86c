"""What the view reads from Airflow's database. These calls block."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

from airflow.models.connection import Connection
from airflow.models.task_state_store import TaskStateStoreModel
from airflow.models.variable import Variable
from airflow.sdk._shared.secrets_masker import mask_secret, should_hide_value_for_key
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_provider_batch._model import attempt
from airflow_provider_batch._model.attempt import Attempt, TreeEntry
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.secrets import written_forms

_IN_A_TREE = re.compile(r"(.+)\.(?:plan_\d+|finish)")


def entry_of(owner: Owner) -> Attempt | TreeEntry | None:
    """A task of a tree that has no entry of its own gets that of ``start``."""
    stored = _stored(owner, owner.task_id)
    if not stored and (group := _IN_A_TREE.fullmatch(owner.task_id)):
        stored = _stored(owner, f"{group[1]}.start")
    try:
        if attempt.STORE_KEY in stored:
            return Attempt.from_json(json.loads(stored[attempt.STORE_KEY]))
        return TreeEntry.from_json(json.loads(stored[attempt.TREE_STORE_KEY])) if stored else None
    except InvalidInput:
        raise
    except (ValueError, AttributeError):
        raise InvalidInput("The task's entry in the state store is damaged.") from None


def _stored(owner: Owner, task_id: str) -> dict[str, Any]:
    store = TaskStateStoreModel
    query = (
        select(store.key, store.value)
        .filter_by(dag_id=owner.dag_id, run_id=owner.run_id, task_id=task_id, map_index=owner.map_index)
        .where(store.key.in_([attempt.STORE_KEY, attempt.TREE_STORE_KEY]))
    )
    with create_session(scoped=False) as session:
        return dict(session.execute(query).tuples().all())


def teach_masker() -> None:
    """A worker masks the secrets that its task has fetched. The API server cannot know which, so it masks all."""
    with create_session(scoped=False) as session:
        for number in session.scalars(select(Connection.id)).all():
            with contextlib.suppress(Exception):  # under an old Fernet key; then no task can have used it either
                connection = session.get_one(Connection, number)
                mask_secret([*written_forms(connection.password or "")])
                mask_secret(connection.extra_dejson)
        for variable in session.scalars(select(Variable)):
            if should_hide_value_for_key(variable.key):
                mask_secret([*written_forms(variable.val or "")])
            with contextlib.suppress(ValueError):
                if isinstance(fields := json.loads(variable.val or ""), dict):
                    mask_secret(fields)
