"""Keeps secrets out of the text that the view shows."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from airflow.sdk._shared.secrets_masker import redact

from airflow_provider_batch._tree.nodes import Node

# As for Airflow's masker: hiding every "1" would hide the output and no secret.
_SHORTEST_MASKED = 5
_ENVIRONMENT_COMMAND = re.compile(r"^(\s*env(?:ironment)?\s*=).*$", re.IGNORECASE | re.MULTILINE)


def written_forms(secret: str) -> set[str]:
    """As it is, and as it reads inside a quoted shell word or a JSON string."""
    return {secret, secret.replace("'", "'\"'\"'"), json.dumps(secret)[1:-1]}


class Mask:
    """Hides the values of a job's ``env``, and whatever Airflow's masker knows."""

    def __init__(self, *envs: Mapping[str, str]) -> None:
        # By line, since the end of a file may hold only some lines of a value.
        lines = {line for env in envs for value in env.values() for line in value.splitlines()}
        lines = {line for line in lines if len(line) >= _SHORTEST_MASKED}
        self._values = sorted({form for line in lines for form in written_forms(line)}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        text = str(redact(text))
        for value in self._values:
            text = text.replace(value, "***")
        return text.encode(errors="replace").decode()  # JSON takes no lone surrogate

    def label(self, node: Node) -> str:
        """A label shortens what the node runs, and no mask would find what is left of a secret. So that is masked."""
        work = dict(node.work)
        for name in ("name", "item", "command", "args", "kwargs"):
            if isinstance(part := work.get(name), str):
                work[name] = self(part)
            elif isinstance(part, Mapping):
                work[name] = {key: self._argument(each) for key, each in part.items()}
            elif part:
                work[name] = [self._argument(each) for each in part]
        return self(replace(node, work=work).label)

    def _argument(self, value: object) -> object:
        if isinstance(value, list | dict):  # a label does not show what is in these
            return value
        masked = self(str(value))
        return value if masked == str(value) else masked


def without_environment(submitted: str) -> str:
    """A submit file has ``env`` written into it, quoted so that its values may not be found again."""
    return _ENVIRONMENT_COMMAND.sub(r"\1 ***", submitted)
