"""The tag on every job of ours, which says whose it is."""

from __future__ import annotations

import hashlib
import json
import re
import secrets
from dataclasses import dataclass

# afb1:DEPLOYMENT:RUN:TASK:MAP_INDEX:ATTEMPT:TOKEN. Lower case, since HTCondor compares strings without case.
# Each field narrows the one before, so a prefix selects a deployment, a DAG run, a task or a task instance.
KEY_PATTERN = re.compile(r"afb1:[a-z0-9_.-]+:[0-9a-f]+:[0-9a-f]+:-?\d+:\d+:[0-9a-f]{12}")
NO_DEPLOYMENT = "_"
_CHANCE_DIGITS = 7


@dataclass(frozen=True)
class Owner:
    """The task instance that wants a job. Empty for a job submitted outside any task."""

    dag_id: str = ""
    run_id: str = ""
    task_id: str = ""
    map_index: int = -1


def deployment_prefix(deployment: str | None) -> str:
    return f"afb1:{deployment or NO_DEPLOYMENT}:"


def run_prefix(deployment: str | None, dag_id: str, run_id: str) -> str:
    return f"{deployment_prefix(deployment)}{_digest(dag_id, run_id)}:"


def task_prefix(deployment: str | None, dag_id: str, run_id: str, task_id: str) -> str:
    return f"{run_prefix(deployment, dag_id, run_id)}{_digest(task_id)}:"


def owner_prefix(deployment: str | None, owner: Owner) -> str:
    return f"{task_prefix(deployment, owner.dag_id, owner.run_id, owner.task_id)}{owner.map_index}:"


def new_key(deployment: str | None, owner: Owner, attempt: int) -> str:
    """A key that no other submission has. Attempt 0 marks a job that its caller answers for, not a task."""
    return f"{owner_prefix(deployment, owner)}{attempt}:{secrets.token_hex(6)}"


def new_tree_key(deployment: str | None, owner: Owner, attempt: int, tree: str) -> str:
    """Its token ends in a check on the tree's directory, so that the queue alone tells which jobs are that tree's."""
    chance = secrets.token_hex(4)[:_CHANCE_DIGITS]
    return f"{owner_prefix(deployment, owner)}{attempt}:{chance}{_digest(tree, chance)[_CHANCE_DIGITS:]}"


def is_key_of_tree(key: str, tree: str) -> bool:
    token = token_of(key)
    return token[_CHANCE_DIGITS:] == _digest(tree, token[:_CHANCE_DIGITS])[_CHANCE_DIGITS:]


def try_prefixes(deployment: str | None, owner: Owner, last: int) -> list[str]:
    """Select the jobs of a task's tries up to that one, and none that the task's own code has sent through the hook."""
    return [f"{owner_prefix(deployment, owner)}{number}:" for number in range(1, last + 1)]


def owner_prefix_of(key: str) -> str:
    return key.rsplit(":", 2)[0] + ":"


def try_prefix_of(key: str) -> str:
    return key.rsplit(":", 1)[0] + ":"


def deployment_of(key: str) -> str:
    return key.split(":")[1]


def is_key_of(key: str, owner: Owner) -> bool:
    """Under any deployment, since the connection's may have been renamed."""
    return bool(KEY_PATTERN.fullmatch(key)) and key.startswith(owner_prefix(deployment_of(key), owner))


def attempt_of(key: str) -> int:
    return int(key.rsplit(":", 2)[1])


def token_of(key: str) -> str:
    return key.rsplit(":", 1)[1]


def _digest(*names: str) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:12]
