"""Running a module of this package in a Python of its own, which starts quickly and has nothing of the worker's."""

from __future__ import annotations

import os
import sys


def python_command(module: str, library_file: str) -> list[str]:
    """Calls the module's ``main``. It can import us and the library whose ``__init__.py`` is given."""
    own_file = sys.modules[__name__.partition(".")[0]].__file__ or ""
    roots = [os.path.dirname(os.path.dirname(os.path.abspath(path))) for path in (own_file, library_file)]
    # The first entry is the current directory, where a user's json.py would stand in for Python's.
    code = f"import sys; sys.path = sys.path[1:] + {roots!a}; from {__package__}.{module} import main; main()"
    return [sys.executable, "-S", "-X", "utf8", "-c", code]


def python_environment() -> dict[str, str]:
    """What some builds of Python need in order to start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
