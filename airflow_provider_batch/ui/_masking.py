"""Keeps secrets out of the text that the view shows."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from airflow_provider_batch._airflow.compat_server import mask_secret, redact, should_hide_value_for_key
from airflow_provider_batch._airflow.database import Database
from airflow_provider_batch._model.secrets import Secrets, written_forms
from airflow_provider_batch._tree.nodes import Node, without_secrets

_ENVIRONMENT_COMMAND = re.compile(r"^(\s*env(?:ironment)?\s*=).*$", re.IGNORECASE | re.MULTILINE)


class Mask:
    """
    Hides the values of a job's ``env``, and whatever Airflow's masker knows.

    :param written: the strings of the DAG's file. They are no secret, unless their variable's name says so.
    """

    def __init__(self, *envs: Mapping[str, str], written: Collection[str] = ()) -> None:
        texts = ((name, value) for env in envs for name, value in env.items() if _is_text(value))
        self._values = Secrets(
            value for name, value in texts if value not in written or should_hide_value_for_key(name)
        )

    def __call__(self, text: str) -> str:
        return self._values.hide(str(redact(text))).encode(errors="replace").decode()  # JSON takes no lone surrogate

    def label(self, node: Node) -> str:
        return self(replace(node, shown=without_secrets(node.shown, self)).label)


def _is_text(value: object) -> bool:
    """The path of a reference is no secret."""
    return type(value) is str


def teach_masker() -> None:
    """A worker masks the secrets that its task has fetched. The API server cannot know which, so it masks all."""
    database = Database()
    for password, extra in database.passwords_and_extras():
        mask_secret([*written_forms(password)])
        mask_secret(extra)
    for name, value in database.variables().items():
        if should_hide_value_for_key(name):
            mask_secret([*written_forms(value)])
        with contextlib.suppress(ValueError):
            if isinstance(fields := json.loads(value), dict):
                mask_secret(fields)


def without_environment(submitted: str) -> str:
    """A submit file has ``env`` written into it, quoted so that its values may not be found again."""
    return _ENVIRONMENT_COMMAND.sub(r"\1 ***", submitted)
