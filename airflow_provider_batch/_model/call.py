"""What makes one call of a Python function the same work as another."""

from __future__ import annotations

import ast
import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.text import to_bytes

# Of ``call.json``. The first release's has no version, and has the function's ``source`` in it.
VERSION = 2

_LIBRARY = f"{job_directory.PYTHON_LIBRARY}/"


def parts_of_call(files: Mapping[str, str]) -> dict[str, Any]:
    """
    From the ``files`` of a function's spec: each thing that decides what it computes, as a JSON value, by a name for
    the log. Comments, our runtime, and where in which file a function stands, do not make it another.
    """
    call = json.loads(files[job_directory.PYTHON_CALL])
    modules = _modules(files)
    module, _, name = call.get("function", f":{call.get('name')}").partition(":")
    own = call.get("source") or modules.pop(f"{module.replace('.', '/')}.py", None)
    own = own or modules.pop(f"{module.replace('.', '/')}/__init__.py")
    return {
        "the function": [name, _digest(own, is_indented="source" in call)],
        **{f"the module {path}": _digest(text) for path, text in modules.items()},
        **{f"argument {number}": value for number, value in enumerate(call["args"], 1)},
        **{f"the argument {name}": value for name, value in call["kwargs"].items()},
    }


def is_first_form_of(earlier: Mapping[str, str], files: Mapping[str, str]) -> bool:
    """Whether the first release made ``earlier`` of this call. It sent no modules, and left ``**context`` empty."""
    if "version" in json.loads(earlier[job_directory.PYTHON_CALL]):
        return False
    added = {f"the argument {name}" for name in json.loads(files[job_directory.PYTHON_CALL])["context"]}
    added |= {f"the module {path}" for path in _modules(files)}
    return parts_of_call(earlier) == {name: part for name, part in parts_of_call(files).items() if name not in added}


def mentions(files: Mapping[str, str], word: str) -> bool:
    """Whether the user's code that is shipped has this word."""
    return any(word in text for text in _modules(files).values())


def _modules(files: Mapping[str, str]) -> dict[str, str]:
    return {path.removeprefix(_LIBRARY): text for path, text in files.items() if path.startswith(_LIBRARY)}


@lru_cache(maxsize=256)
def _digest(source: str, *, is_indented: bool = False) -> str:
    """Of the syntax tree. The first release put an indented function under ``if True``."""
    body = ast.parse(to_bytes(source)).body
    if is_indented and isinstance(body[0], ast.If):
        body = body[0].body
    return hashlib.sha256(ascii(_plain(body)).encode()).hexdigest()[:16]


def _plain(node: object, field: str = "") -> object:
    """Without empty fields, which newer Pythons add. An annotation is the same in quotes."""
    if isinstance(node, ast.expr) and field in ("annotation", "returns"):
        return node.value if isinstance(node, ast.Constant) else ast.unparse(node)
    if isinstance(node, ast.AST):
        fields = [(name, _plain(each, name)) for name, each in ast.iter_fields(node) if each not in (None, [])]
        return type(node).__name__, fields
    return list(map(_plain, node)) if isinstance(node, list) else node
