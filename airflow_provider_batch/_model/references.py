"""References: files that stay on the cluster, as JSON objects that pass through XComs and templates."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from airflow_provider_batch._model.errors import BadResult, InvalidInput, TooNew

VERSION = 1
MARKER = "batch_reference"
# ``identity`` tells contents apart, and ``made_by`` names the task. ``pickle`` is for the Python runtime, and may
# hold more references.
FIELDS: Mapping[str, type] = {
    MARKER: int,
    "conn_id": str,
    "path": str,
    "identity": str,
    "made_by": dict,
    "pickle": dict,
}
LONGEST_PATH = 4095

Reference = dict[str, Any]


def cluster_file(path: Any, conn_id: str | None = None) -> Reference:
    """
    A reference to a file or a directory that is on the cluster already. Only a running task looks for it.

    :param path: starts with ``/`` or ``~/``; templated
    :param conn_id: where the file is; by default the connection of the task that takes it
    """
    return {MARKER: VERSION, "conn_id": conn_id, "path": os.fspath(path) if isinstance(path, os.PathLike) else path}


def is_reference(value: object) -> bool:
    return isinstance(value, Mapping) and MARKER in value


def parse_reference(given: Mapping[str, Any], *, may_be_relative: bool = False) -> Reference:
    """With the known fields only. It may come from a job, so nothing about it is taken on trust."""
    version, path = given.get(MARKER), given.get("path")
    if type(version) is int and version > VERSION:
        raise TooNew(
            f"This is a reference of format version {version}, and this release reads up to version {VERSION}. "
            "Upgrade airflow-provider-batch on every Airflow component."
        )
    wrong = [name for name, kind in FIELDS.items() if not isinstance(given.get(name), kind | None)]
    if type(version) is not int or version < 1:
        fault = f"its {MARKER} is no format version"
    elif wrong:
        fault = f"its {wrong[0]} is of type {type(given[wrong[0]]).__name__}"
    elif not path:
        fault = "it has no path"
    elif not _can_be_a_path(path):
        fault = f"no file can have its path, which has a NUL, is not text, or is longer than {LONGEST_PATH} bytes"
    elif ".." in path.split("/"):
        fault = f"its path {path!r} must be written without '..'"
    elif not (may_be_relative or path.startswith(("/", "~/"))):
        fault = f"its path {path!r} must start with / or ~/"
    else:
        return {"conn_id": None} | {name: given[name] for name in FIELDS if given.get(name) is not None}
    raise InvalidInput(f"A reference is malformed: {fault}.")


def _can_be_a_path(path: str) -> bool:
    try:
        return "\0" not in path and len(path.encode("utf-8", "surrogateescape")) <= LONGEST_PATH
    except UnicodeEncodeError:
        return False


def references_in(value: object) -> Iterator[Reference]:
    """At any depth of a JSON value, those inside a pickle's included."""
    waiting = [value]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict):
            if MARKER in part:
                yield part
            waiting += [part.get("pickle")] if MARKER in part else reversed(part.values())
        elif isinstance(part, list | tuple):
            waiting += reversed(part)


def with_references(value: Any, change: Callable[[Reference], Any]) -> Any:
    """A copy of a JSON value, in which ``change`` has replaced each reference."""
    if isinstance(value, list | tuple):
        return [with_references(each, change) for each in value]
    if not isinstance(value, dict):
        return value
    if MARKER not in value:
        return {key: with_references(each, change) for key, each in value.items()}
    held = {"pickle": with_references(value["pickle"], change)} if value.get("pickle") else {}
    return change(value | held)


def anchored(value: Any, directory: str, conn_id: str, given: object = None) -> Any:
    """
    What a job has written, with each reference checked, absolute, and on the job's own connection.

    :param given: the job's arguments, whose references it may pass on
    """

    def anchor(written: Reference) -> Reference:
        try:
            reference = parse_reference(written, may_be_relative=True)
        except InvalidInput as error:
            raise BadResult(str(error)) from None
        if (other := reference["conn_id"]) not in (None, conn_id) and (
            "pickle" in reference or not any(each.get("conn_id") == other for each in references_in(given))
        ):
            raise BadResult(f"It refers to {reference['path']!r} on the connection {other!r}, and runs on {conn_id!r}.")
        path = posixpath.normpath(posixpath.join(directory, reference["path"]))
        return cluster_file(path, conn_id) | ({"pickle": reference["pickle"]} if "pickle" in reference else {})

    return with_references(value, anchor) if any(references_in(value)) else value


def maker_of(reference: Reference) -> str | None:
    """In words, the task that made it."""
    made_by = reference.get("made_by") or {}
    if not made_by.get("task_id"):
        return None
    row = f" (map index {made_by['map_index']})" if "map_index" in made_by else ""
    return f"task {made_by['task_id']!r}{row} of run {made_by.get('run_id')!r} of DAG {made_by.get('dag_id')!r}"


class ReferenceWord(str):
    """A reference where a job's word goes. As text it is the path."""

    reference: Reference

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> ReferenceWord:
        reference = parse_reference(given)
        word = cls(reference["path"])
        word.reference = reference
        return word


def spliced(values: Iterable[object]) -> Iterator[object]:
    """Each list of references, at any depth, gives way to its references."""
    for value in values:
        if is_list_of_references(value):
            yield from spliced(value)  # type: ignore[arg-type]
        else:
            yield value


def is_list_of_references(value: object) -> bool:
    """An item that was skipped has None in place of its products, and a list with one is refused like any other."""
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        return False
    return all(isinstance(each, ReferenceWord) or is_reference(each) or is_list_of_references(each) for each in value)


def stored_words(value: Any) -> Any:
    """Words, or a list or dict of them, with each reference as its JSON object again."""
    if isinstance(value, tuple):
        return [stored_words(each) for each in value]
    if isinstance(value, dict):
        return {name: stored_words(each) for name, each in value.items()}
    return value.reference if isinstance(value, ReferenceWord) else value
