"""
One call of a function.

``call.json`` has ``function`` as ``module:name``, ``args`` and ``kwargs``. That of a tree's node has no more. Any other
has a ``version``, the ``limit`` of its result in bytes, and in ``context`` the keywords that ``**context`` has added.
"""

from __future__ import annotations

import importlib
import json
import os
import resource
import sys

from . import results, values
from .job import Job, spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def main(shared: str) -> int:
    """``shared`` is the ``.batch`` of the submission, where the items of an array have their call."""
    sys.path.insert(0, os.path.join(shared, "lib"))
    if "logging" in sys.modules:
        _show_logging()
    else:
        sys.meta_path.insert(0, _OnImportOfLogging)
    own = os.path.join(os.environ["BATCH_DIR"], ".batch")
    call = _read(f"{own}/call.json" if os.path.exists(f"{own}/call.json") else f"{shared}/call.json")
    try:
        result = _run_task(call, own) if "version" in call else _run_node(call)
    except Exception as error:
        sys.stderr.write(_report(error))
        return 1
    with open(os.environ["BATCH_RESULT"], "ab") as file:
        if file.tell():  # truncating makes ext4 write to disk at once
            file.truncate(0)
        file.write(json.dumps(result).encode())
    return 0


def _read(path: str) -> Any:
    with open(path, "rb") as file:
        return json.load(file)


def _show_logging() -> None:
    """With no handler on the root logger, so that the user's own ``basicConfig`` still takes effect."""
    import logging

    logging.lastResort = logging.StreamHandler()
    logging.lastResort.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    logging.root.setLevel(logging.INFO)


class _OnImportOfLogging:
    @classmethod
    def find_spec(cls, name: str, *_: object) -> Any:
        if name != "logging":
            return None
        import importlib.util

        sys.meta_path.remove(cls)
        spec: Any = importlib.util.find_spec(name)
        run = spec.loader.exec_module

        def run_and_set_up(module: object) -> None:
            run(module)
            _show_logging()

        spec.loader.exec_module = run_and_set_up
        return spec


def _decoded(given: Any) -> Any:
    text = json.dumps(given)
    if values.TAG not in text and values.REFERENCE not in text:
        return given
    from . import pickles

    return pickles.decoded(given)


def _function(call: dict[str, Any]) -> Any:
    module, _, name = call["function"].partition(":")
    found: Any = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def _run_task(call: dict[str, Any], own: str) -> Any:
    def argument(given: Any) -> Any:
        if given == values.JOB:
            return Job(is_in_tree=False)
        return _decoded(_read(f"{own}/item.json") if given == values.ITEM else given)

    function = _function(call)
    result = function(*map(argument, call["args"]), **{key: argument(each) for key, each in call["kwargs"].items()})
    return results.encoded(result, "the return value", call["limit"], must_exist=True)


def _run_node(call: dict[str, Any]) -> Any:
    function = _function(call)
    of_children = [_read(path)] if (path := os.environ.get("BATCH_CHILD_RESULTS")) else []
    args = _decoded([*of_children, *call.get("args", ())])
    kwargs = {key: _decoded(each) for key, each in call.get("kwargs", {}).items()}
    result = function(Job(is_in_tree=True), *args, **kwargs)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    spawn({"peak_memory": peak * (1 if sys.platform == "darwin" else 1024)})
    return results.encoded(result, "the return value", results.NODE_LIMIT, must_exist=False)


def _report(error: Exception) -> str:
    """The traceback without our own frames, and with the user's files named as they are beside the DAG."""
    import traceback

    from . import sources

    whole = traceback.TracebackException.from_exception(error)
    ours = (os.path.dirname(__file__), "<frozen importlib", str(importlib.__file__))
    report: traceback.TracebackException | None = whole
    while report:
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
        report = report.__cause__ or report.__context__
    text = "".join(whole.format())
    if isinstance(error, ModuleNotFoundError) and error.name == "airflow":
        text += "A job has no Airflow. Pass what the function needs of it as an argument.\n"
    # A failure shows only the end, and a library's frames or a long message may fill that.
    for frame in [each for each in whole.stack if each.filename.startswith(str(sources.library))][-1:]:
        place = f'File "{frame.filename}", line {frame.lineno}, in {frame.name}'
        if len(after := text.rpartition(place)[2]) > 1200 or after.count("\n") > 10:
            text += f"Raised from {place}: {type(error).__name__}\n"
    return text.replace(f'File "{sources.library}/', 'File "').replace(f'File "{sources.DAG_PACKAGE}/', 'File "')
