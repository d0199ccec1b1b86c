"""Keeps secrets out of the text that the view shows."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from airflow.sdk._shared.secrets_masker import redact

from airflow_provider_batch._model.secrets import Secrets
from airflow_provider_batch._tree.nodes import Node, without_secrets

_ENVIRONMENT_COMMAND = re.compile(r"^(\s*env(?:ironment)?\s*=).*$", re.IGNORECASE | re.MULTILINE)


class Mask:
    """Hides the values of a job's ``env``, and whatever Airflow's masker knows."""

    def __init__(self, *envs: Mapping[str, str]) -> None:
        self._values = Secrets(value for env in envs for value in env.values())

    def __call__(self, text: str) -> str:
        return self._values.hide(str(redact(text))).encode(errors="replace").decode()  # JSON takes no lone surrogate

    def label(self, node: Node) -> str:
        return self(replace(node, shown=without_secrets(node.shown, self)).label)


def without_environment(submitted: str) -> str:
    """A submit file has ``env`` written into it, quoted so that its values may not be found again."""
    return _ENVIRONMENT_COMMAND.sub(r"\1 ***", submitted)
