"""The object that a function gets as ``job``."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable

from . import results

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any, NoReturn

_ADDING = threading.Lock()
_SECONDS_BETWEEN_LOOKS = 0.2


def function_name(function: Callable[..., Any]) -> str:
    """``module:name``, by which another job imports the function."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "<none>")
    if module in (None, "__main__") or "<" in name:
        raise TypeError(f"{function!r} cannot be a job: it must be a function at the top level of a module")
    return f"{module}:{name}"


class Job:
    """The first argument of every function in a job tree, and the parameter ``job`` of any other."""

    def __init__(self, is_in_tree: bool) -> None:
        self._is_in_tree = is_in_tree
        self._has_follow_on = self._should_stop = False
        self._looked_at: float | None = None

    def add_child(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """
        Run ``function(job, *args, **kwargs)`` as a job of its own, once this one has succeeded.

        The keywords ``resources``, ``retries`` and ``name`` describe that job, and are not passed on.
        """
        self._add("child", function, args, kwargs)

    def follow_on(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """Run ``function(job, results, *args, **kwargs)`` once all children and their descendants have succeeded."""
        if self._has_follow_on:
            raise RuntimeError("A job can have only one follow-on")
        self._add("follow_on", function, args, kwargs)
        self._has_follow_on = True

    def log(self, message: object) -> None:
        """Send a line to the Airflow task's log. In a tree, it appears when this job ends."""
        if self._is_in_tree:
            spawn({"message": str(message)})
        else:
            print(message)

    @property
    def temp_dir(self) -> str:
        """A directory that this job shares with its follow-ons. It lasts until all its descendants have succeeded."""
        path = os.environ["BATCH_TEMP_DIR"] if self._is_in_tree else os.path.join(os.environ["BATCH_DIR"], ".batch/tmp")
        if not os.path.isdir(os.path.dirname(path)):
            raise RuntimeError(f"job.temp_dir needs storage shared with the submit host, and this node lacks {path}")
        os.makedirs(path, exist_ok=True)
        return path

    @property
    def checkpoint_dir(self) -> Path:
        """With ``checkpoint``: the directory that every continuation and retry of this work has."""
        from pathlib import Path

        return Path(_of_checkpoint("BATCH_CHECKPOINT_DIR", "checkpoint_dir"))

    @property
    def should_stop(self) -> bool:
        """With ``checkpoint``: the walltime is near, or the job is preempted. It is cheap enough for any loop."""
        if self._looked_at is None:
            _of_checkpoint("BATCH_CHECKPOINT_DIR", "should_stop")
            self._outlast_term()
        elif self._should_stop or time.monotonic() < self._looked_at + _SECONDS_BETWEEN_LOOKS:
            return self._should_stop
        # The wrapper leaves this file. The signal stays free for the libraries and programs that the function uses.
        self._looked_at = time.monotonic()
        if os.path.exists(os.path.join(os.environ["BATCH_DIR"], ".batch/warned")):
            self._should_stop = True
        return self._should_stop

    def continue_later(self) -> NoReturn:
        """With ``checkpoint``: end this job, and have a new one call the function again."""
        raise SystemExit(int(_of_checkpoint("BATCH_CHECKPOINT_EXIT_CODE", "continue_later")))

    def _outlast_term(self) -> None:
        """On most Slurm sites TERM is the only warning of a preemption. A forked worker must still die of it."""
        import signal

        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_should_stop", True))
            os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))

    def _add(self, kind: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self._is_in_tree:
            raise RuntimeError("Only a job of a JobTree can add jobs")
        work: dict[str, Any] = {name: kwargs.pop(name) for name in ("resources", "retries", "name") if name in kwargs}
        if hasattr((work.get("resources") or {}).get("walltime"), "total_seconds"):
            work["resources"] = {**work["resources"], "walltime": f"{work['resources']['walltime'].total_seconds():f}s"}
        name = function_name(function)

        def encoded(value: Any, what: str) -> Any:
            return results.encoded(value, f"{what} of {name}", results.NODE_LIMIT, must_exist=False, for_xcom=False)

        with _ADDING:  # pickles share a file
            work = {
                **encoded(work, "the description"),
                "function": name,
                "args": [encoded(each, f"argument {number}") for number, each in enumerate(args, 1)],
                "kwargs": {key: encoded(each, f"argument {key}") for key, each in kwargs.items()},
            }
            spawn({kind: work})


def _of_checkpoint(variable: str, member: str) -> str:
    if variable not in os.environ:
        raise RuntimeError(f"job.{member} needs checkpoint=True on the task")
    return os.environ[variable]


def spawn(line: dict[str, Any]) -> None:
    with open(os.environ["BATCH_SPAWN"], "a") as file:
        file.write(json.dumps(line) + "\n")
