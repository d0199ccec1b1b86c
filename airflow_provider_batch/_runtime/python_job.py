"""
Runs one Python function as a job of airflow-provider-batch.

This file is shipped to the cluster, where it has only the standard library of Python 3.9 or later.
The call is in ``$BATCH_DIR/.batch/call.json``; modules that came with it are in ``lib`` beside this file.
"""

from __future__ import annotations
import __future__

import importlib
import json
import linecache
import math
import os
import resource
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class NotJson(TypeError):
    pass


def as_json(value: Any, name: str) -> Any:
    """The value in JSON's own types. The error names the part that cannot cross, such as ``result['a'][2]``."""
    if value is None or isinstance(value, (bool, int, str)) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Sequence) and not isinstance(value, (bytes, bytearray)):
        return [as_json(each, f"{name}[{index}]") for index, each in enumerate(value)]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise NotJson(f"{name} cannot cross as JSON: its key {key!r} is not a string")
        return {key: as_json(each, f"{name}[{key!r}]") for key, each in value.items()}
    what = repr(value) if isinstance(value, float) else f"of type {type(value).__name__}"
    raise NotJson(f"{name} cannot cross as JSON: it is {what}")


def function_name(function: Callable[..., Any]) -> str:
    """``module:name``, by which another job imports the function."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "<none>")
    if module in (None, "__main__") or "<" in name:
        raise TypeError(f"{function!r} cannot be a job: it must be a function at the top level of a module")
    return f"{module}:{name}"


class Job:
    """The first argument of every function in a job tree."""

    def __init__(self) -> None:
        self._has_follow_on = False

    def add_child(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """
        Run ``function(job, *args, **kwargs)`` as a job of its own, once this one has succeeded.

        The keywords ``resources``, ``retries`` and ``name`` describe that job, and are not passed on.
        """
        self._spawn({"child": _describe(function, args, kwargs)})

    def follow_on(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """Run ``function(job, results, *args, **kwargs)`` once all children and their descendants have succeeded."""
        if self._has_follow_on:
            raise RuntimeError("A job can have only one follow-on")
        self._spawn({"follow_on": _describe(function, args, kwargs)})
        self._has_follow_on = True

    def log(self, message: object) -> None:
        """Send a line to the Airflow task's log. It appears when this job ends."""
        self._spawn({"message": str(message)})

    @property
    def temp_dir(self) -> str:
        """A directory that this job shares with its follow-ons. It lasts until all its descendants have succeeded."""
        path = os.environ["BATCH_TEMP_DIR"]
        if not os.path.isdir(os.path.dirname(path)):
            raise RuntimeError(f"job.temp_dir needs storage shared with the submit host, and this node lacks {path}")
        os.makedirs(path, exist_ok=True)
        return path

    def _spawn(self, line: dict[str, Any]) -> None:
        with open(os.environ["BATCH_SPAWN"], "a") as spawn:
            spawn.write(json.dumps(line) + "\n")


def _describe(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    work: dict[str, Any] = {name: kwargs.pop(name) for name in ("resources", "retries", "name") if name in kwargs}
    if hasattr((work.get("resources") or {}).get("walltime"), "total_seconds"):
        work["resources"] = {**work["resources"], "walltime": f"{work['resources']['walltime'].total_seconds():f}s"}
    name = function_name(function)
    return {
        **as_json(work, f"the description of {name}"),
        "function": name,
        "args": [as_json(each, f"argument {number} of {name}") for number, each in enumerate(args, 1)],
        "kwargs": {key: as_json(each, f"argument {key} of {name}") for key, each in kwargs.items()},
    }


def _from_source(call: dict[str, Any]) -> Any:
    """A ``@task.batch`` function. Its lines stand where they do in the DAG file, which is not here to be quoted."""
    source, filename = call["source"], call["filename"]
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    module = sys.modules["batch_task"] = type(sys)("batch_task")
    exec(compile(source, filename, "exec", __future__.annotations.compiler_flag), vars(module))
    return getattr(module, call["name"])


def _from_module(call: dict[str, Any]) -> Any:
    module, _, name = call["function"].partition(":")
    found: Any = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def _run(call: dict[str, Any]) -> Any:
    if "source" in call:
        return _from_source(call)(*call["args"], **call["kwargs"])
    leading: list[Any] = [job := Job()]
    if path := os.environ.get("BATCH_CHILD_RESULTS"):
        with open(path) as results:
            leading.append(json.load(results))
    result = _from_module(call)(*leading, *call.get("args", ()), **call.get("kwargs", {}))
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    job._spawn({"peak_memory": peak * (1 if sys.platform == "darwin" else 1024)})
    return result


def main() -> int:
    sys.path[0] = os.path.join(os.path.dirname(os.path.abspath(__file__)), "lib")
    with open(os.path.join(os.environ["BATCH_DIR"], ".batch", "call.json")) as file:
        call = json.load(file)
    try:
        result = as_json(_run(call), "the return value")
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
        sys.stderr.write("".join(report.format()))
        return 1
    with open(os.environ["BATCH_RESULT"], "w") as file:
        json.dump(result, file)
    return 0


if __name__ == "__main__":
    sys.exit(main())
