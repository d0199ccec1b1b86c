"""
Whether a job or a tree is a task instance's own.

Whoever may edit a DAG can write to its state store, so an entry alone proves nothing. The files on the site must agree.
"""

from __future__ import annotations

from airflow_provider_batch._model.key import KEY_PATTERN, Owner, owner_prefix


class NotOwned(Exception):
    def __init__(self) -> None:
        super().__init__("The task's entry in the state store names a job that is not this task instance's.")


def check_key(key: str | None, owner: Owner) -> None:
    # The connection's deployment may have been renamed since.
    if not (key and KEY_PATTERN.fullmatch(key) and key.startswith(owner_prefix(key.split(":")[1], owner))):
        raise NotOwned


def check_tree(tree_owner: Owner, owner: Owner) -> None:
    """A journal belongs to an array's task instance, or to the tasks of one ``JobTree`` in one run."""
    group, _, name = tree_owner.task_id.rpartition(".")
    ours = (owner.dag_id, owner.run_id, group_of(owner))
    is_sibling = name in ("start", "finish") and group and (tree_owner.dag_id, tree_owner.run_id, group) == ours
    if tree_owner != owner and not is_sibling:
        raise NotOwned


def group_of(owner: Owner) -> str:
    return owner.task_id.rpartition(".")[0]
