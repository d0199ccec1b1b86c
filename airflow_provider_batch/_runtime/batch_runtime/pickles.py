"""
Objects that stay on the cluster. Only a job reads them.

A file holds pickles one after another, and lines of JSON with the source of their classes. A reference's ``pickle``
has the ``version`` of this format, the offsets ``at`` and ``code``, the ``type``, the ``python`` that wrote it, and the
``paths`` that the object holds.
"""

from __future__ import annotations

import base64
import io
import json
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import IO, Any

from . import sources, values

VERSION = 1
PROTOCOL = 5  # large arrays are written without a copy
_PYTHON = "{}.{}".format(*sys.version_info)
_FULL_FILE = 8 * 1024**2  # a later job may have to carry a whole file for one object in it


class CannotLoad(Exception):
    pass


def held_path(index: int) -> Path:
    """Stands in a pickle for a path, whose class differs between Pythons. ``_Unpickler`` has the real one."""
    raise NotImplementedError


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, PROTOCOL)
        self.paths: list[PurePath] = []
        self.modules: set[object] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, PurePath):
            self.paths.append(value)
            return held_path, (len(self.paths) - 1,)
        self.modules.add(getattr(value, "__module__", None) if callable(value) else type(value).__module__)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], paths: list[Path]) -> None:
        super().__init__(file)
        self._paths = paths

    def find_class(self, module: str, name: str) -> Any:
        return (
            self._paths.__getitem__ if (module, name) == (__name__, "held_path") else super().find_class(module, name)
        )

    def persistent_load(self, given: str) -> Any:
        return decoded(json.loads(given))


class Shelf:
    """Where this job puts its pickles."""

    def __init__(self) -> None:
        self._count = 0
        self._code_at: dict[str, int] = {}

    def put(self, value: Any, name: str, encode_path: Callable[[PurePath], Any]) -> dict[str, Any]:
        """Returns the reference."""
        if not self._count or os.path.getsize(self._file) > _FULL_FILE:
            self._count, self._code_at = self._count + 1, {}
            os.makedirs(os.path.dirname(self._file), exist_ok=True)
            open(self._file, "wb").close()  # an earlier start of this job may have left one
        with open(self._file, "ab") as file:
            about = {"version": VERSION, "type": values.type_name(value), "python": _PYTHON, "at": file.tell()}
            pickler = _Pickler(file)
            try:
                pickler.dump(value)
            except (OSError, MemoryError):
                raise
            except Exception as error:
                raise values.CannotCross(f"{name} is neither JSON nor can it be pickled: {error}") from None
            if code := sources.to_carry(pickler.modules):
                if code not in self._code_at:
                    self._code_at[code] = file.tell()
                    file.write(f"{code}\n".encode())
                about["code"] = self._code_at[code]
        if pickler.paths:
            about["paths"] = [encode_path(each) for each in pickler.paths]
        return {values.REFERENCE: 1, "path": self._path, "pickle": about}

    @property
    def _path(self) -> str:
        return f".batch/values/{self._count}.pickle"

    @property
    def _file(self) -> str:
        return os.path.join(os.environ["BATCH_DIR"], self._path)


def _opened(reference: dict[str, Any]) -> Any:
    path, about = Path(os.environ.get("BATCH_CARRIED", "") + reference["path"]), reference.get("pickle")
    if not about:
        return path
    what = f"The {about['type']} in {path}"
    if about["version"] > VERSION:
        raise CannotLoad(f"{what} is of format version {about['version']}. Upgrade airflow-provider-batch.")
    with open(path, "rb") as file:
        if "code" in about:
            file.seek(about["code"])
            sources.take_in(json.loads(file.readline()))
        file.seek(about["at"])
        return _load(file, decoded(about.get("paths", [])), what, about["python"])


def _given(pickled: list[str]) -> Any:
    """An argument that Airflow has pickled."""
    kind, python, data = pickled
    return _load(io.BytesIO(base64.b64decode(data)), [], f"The {kind} from the DAG", python)


def _load(file: IO[bytes], paths: list[Path], what: str, python: str) -> Any:
    try:
        return _Unpickler(file, paths).load()
    except Exception as error:
        raise CannotLoad(
            f"{what} was pickled by Python {python}, and this job's Python {_PYTHON} cannot load it: "
            f"{type(error).__name__}: {error}. Give both the same Python and packages, or pass a file."
        ) from error


_READERS: values.Readers = {
    **values.STORABLE,
    "float": float,
    "dict": dict,
    "path": Path,
    "pickled": _given,
    values.REFERENCE: _opened,
}


def decoded(value: Any) -> Any:
    return values.decode(value, _READERS)
