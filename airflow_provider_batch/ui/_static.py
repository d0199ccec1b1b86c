"""The pages' own files. A request picks one by name from a fixed table, and so cannot reach any other."""

from __future__ import annotations

from pathlib import Path

from fastapi import HTTPException, Response

_FOLDER = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FILES = {path.relative_to(_FOLDER).as_posix(): path for path in _FOLDER.rglob("*") if path.suffix in _MEDIA_TYPES}


def static_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404, "There is no such file.")
    return Response(_FILES[name].read_bytes(), media_type=_MEDIA_TYPES[_FILES[name].suffix])
