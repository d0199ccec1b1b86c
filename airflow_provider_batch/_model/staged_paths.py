"""The paths in ``inputs`` and ``outputs``: what is allowed, and where a match of a pattern goes."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Mapping

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import parse_line

NO_TREE_OUTPUTS = (
    "outputs cannot be used with a job tree, whose nodes each have a directory of their own. "
    "Return the data as the tree's result, or write it to shared storage."
)
_WILDCARD = re.compile(r"[*?[]")
_OURS = (job_directory.OURS, job_directory.STDOUT, job_directory.STDERR)


def parse_staged(paths: Mapping[str, object], argument: str) -> dict[str, str]:
    """From a path on the worker to a normalised one in the job's directory. A final slash is kept on inputs."""
    parsed = {}
    for on_worker, given in paths.items():
        what = f"{argument}[{on_worker!r}]"
        if not on_worker or "\0" in on_worker or not isinstance(given, str | os.PathLike):
            raise InvalidInput(f"{what}: write {argument} as {{path on the worker: path in the job's directory}}.")
        text = parse_line(str(given), what)
        path = posixpath.normpath(text)
        if text.startswith(("/", "~/")) or ".." in text.split("/") or (path == "." and argument == "outputs"):
            raise InvalidInput(
                f"{what} is {text!r}, but must be a relative path inside the job's directory. "
                "The key is the path on the worker."
            )
        if argument == "inputs":
            check_free(path, what)
        parsed[on_worker] = f"{path}/" if argument == "inputs" and (text.endswith("/") or path == ".") else path
    return parsed


def check_free(path: str, what: str) -> None:
    if (first := path.partition("/")[0]) in _OURS:
        raise InvalidInput(f"{what} cannot be put at {path!r}: every job's directory has its own {first}.")


def has_wildcard(path: str) -> bool:
    return bool(_WILDCARD.search(path))


def name_of_match(pattern: str, match: str) -> str:
    """The match from the pattern's first wildcard on, such as ``7/out`` for ``runs/*/out``; or its last part."""
    parts = match.rstrip("/").split("/")
    wild = [number for number, part in enumerate(pattern.split("/")) if has_wildcard(part)]
    return "/".join(parts[wild[0] :]) if wild and match != pattern else parts[-1]


def outermost(paths: Iterable[str]) -> list[str]:
    """Without the paths that lie inside another, as ``**`` finds them."""
    kept: list[str] = []
    for path in sorted({path.rstrip("/") for path in paths}, key=lambda path: path.split("/")):
        if not kept or not path.startswith(f"{kept[-1]}/"):
            kept.append(path)
    return kept
