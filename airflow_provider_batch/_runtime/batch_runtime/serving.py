"""
One slot of a pilot, for functions: it imports their libraries once, and forks for each item.

A request is a directory, a time limit in seconds and variables as JSON, each ended by NUL. The reply is a line with
``exit``, ``signal`` or ``late``, and a number. The user's own modules run anew for each item, as they would in a job.
"""

from __future__ import annotations

import ast
import atexit
import contextlib
import gc
import importlib.machinery
import json
import os
import select
import signal
import sys
import time
import traceback
from pathlib import Path

from . import calling, pickles, results  # noqa: F401 (for the items)

_GRACE_SECONDS = 5
_PR_SET_CHILD_SUBREAPER = 36


def main(shared: str) -> int:
    follows_directory = os.path.samefile(".", os.environ["BATCH_DIR"])
    _import_libraries(Path(shared, "lib"))
    _warm_up(Path(shared, "lib"))
    lasting = _adopt_orphans()
    gc.freeze()  # a collection would touch, and so copy, every page
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    os.write(1, b"batch-serving\n")
    while request := _read_request():
        directory, limit, variables = request
        if not (child := os.fork()):
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _become_item(directory, json.loads(variables), follows_directory)
            os._exit(_call(shared))
        with contextlib.suppress(OSError):
            os.setpgid(child, child)
        reply = _wait(child, int(limit), woken)
        _end_strays(lasting)
        os.write(1, reply.encode())
    return 0


def _import_libraries(library: Path) -> None:
    """Whatever goes wrong here goes wrong again in the item, which then tells."""
    own, wanted = {each.stem for each in library.glob("*")}, []
    for file in sorted(library.rglob("*.py")):
        with contextlib.suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    wanted += [each.name for each in node.names]
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    wanted += [node.module, *(f"{node.module}.{each.name}" for each in node.names)]
    for name in dict.fromkeys(wanted):
        if name.partition(".")[0] not in own:
            with contextlib.suppress(Exception):
                importlib.import_module(name)


def _warm_up(library: Path) -> None:
    """Fill the caches that each item would."""
    results.encoded([0, 0.5, "", {"": None}], "", 1000, must_exist=False)
    for directory in {file.parent for file in library.rglob("*.py")}:
        importlib.machinery.PathFinder.find_spec("_", [str(directory)])


def _adopt_orphans() -> set[str]:
    """On Linux, what an item leaves running becomes our child, whatever its group. Returns the libraries' children."""
    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    return _children()


def _children() -> set[str]:
    with contextlib.suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children", "rb", 0) as file:
        return set(file.read().decode().split())
    return set()


def _end_strays(lasting: set[str]) -> None:
    """The next item may get the same directory."""
    while strays := _children() - lasting:
        for each in strays:
            try:
                os.kill(int(each), signal.SIGKILL)
                os.waitpid(int(each), 0)
            except OSError:  # it has become another user's
                lasting.add(each)


def _read_request() -> list[str]:
    data = b""
    while data.count(b"\0") < 3:
        if not (more := os.read(0, 65536)):
            return []
        data += more
    return [os.fsdecode(each) for each in data.split(b"\0")[:3]]


def _become_item(directory: str, variables: dict[str, str | None], follows_directory: bool) -> None:
    os.setpgid(0, 0)
    streams = (
        (os.devnull, os.O_RDONLY),
        *((f"{directory}/{name}", os.O_WRONLY | os.O_APPEND) for name in ("stdout", "stderr")),
    )
    for number, (path, mode) in enumerate(streams):
        os.dup2(opened := os.open(path, mode), number)
        os.close(opened)
    own = {
        "BATCH_DIR": directory,
        "BATCH_RESULT": f"{directory}/.batch/result",
        "BATCH_SPAWN": f"{directory}/.batch/spawn",
    }
    if follows_directory:
        os.chdir(own.setdefault("PWD", directory))
    if results := variables.get("BATCH_CHILD_RESULTS"):
        variables["BATCH_CHILD_RESULTS"] = f"{directory}/{results}"
    for name, value in {**own, **variables}.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    # Or every item would draw the same numbers. Python's own generator sees to that itself.
    for module in filter(None, map(sys.modules.get, ("numpy.random", "torch.random"))):
        module.seed()


def _call(shared: str) -> int:
    """As the interpreter would end, but without taking every library apart."""
    try:
        code = calling.main(shared)
    except SystemExit as ended:
        code = ended.code if isinstance(ended.code, int) else int(ended.code is not None)
        if ended.code is not None and not isinstance(ended.code, int):
            print(ended.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
        code = 1
    with contextlib.suppress(Exception):
        sys.modules["threading"]._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
    return code & 0xFF


def _wait(child: int, limit: int, woken: int) -> str:
    due, is_late = time.monotonic() + limit, False
    try:
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            ready = select.select([0, woken], [], [], max(0, due - time.monotonic()) if limit else None)[0]
            if 0 in ready:  # the slot is gone
                sys.exit(1)
            if ready:
                os.read(woken, 4096)
            else:
                os.killpg(child, signal.SIGKILL if is_late else signal.SIGTERM)
                due, is_late = due + _GRACE_SECONDS, True
    finally:
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(ended[1])
    return f"{'late' if is_late else 'signal' if code < 0 else 'exit'} {abs(code)}\n"
