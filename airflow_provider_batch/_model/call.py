"""What makes one call of a Python function the same work as another."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping
from typing import Any

from airflow_provider_batch._model import job_directory


def parts_of_call(files: Mapping[str, str]) -> dict[str, Any]:
    """
    From the ``files`` of a function's spec: each thing that decides what it computes, as a JSON value, by a name for
    the log. Comments, our runtime, and where in which file a function stands, do not make it another.
    """
    given = json.loads(files[job_directory.PYTHON_CALL])
    function = next(node for node in ast.walk(ast.parse(given["source"])) if isinstance(node, ast.FunctionDef))
    return {"the function": ast.dump(function), "its arguments": [given["args"], given["kwargs"]]}


def mentions(files: Mapping[str, str], word: str) -> bool:
    """Whether the user's code that is shipped has this word."""
    return word in json.loads(files[job_directory.PYTHON_CALL])["source"]
