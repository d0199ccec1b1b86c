"""A chunk's two files: the items for ``_runtime/pilot.sh`` to run, and what its slot reports of them."""

from __future__ import annotations

import contextlib
import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._model.work import needs_index
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch._tree.submission import CHILD_RESULTS, own_files, paths_for, temp_directory

OF_TREE = "chunks"
OF_PILOT = ".batch/chunks"  # its fixed share
OFFERED = "offered"
_HOW = (b"exit", b"signal", b"late")


def chunk_file(definition: Definition, tree: str, nodes: Iterable[Node], results: Mapping[int, object]) -> bytes:
    """The braces have bash run all of it or, if it is cut short, none."""
    spec, lines = definition.spec, []
    has_index, are_functions = needs_index(spec), spec.is_function
    for node in nodes:
        files = own_files(definition, tree, node, results, has_index)
        script, variables = files.pop(job_directory.NODE), ""
        if spec.container and (paths := paths_for(node, results.get(node.id))):  # it needs mounts of its own
            script += f"batch_own_paths=({shlex.join(paths)})\n"
        elif are_functions:
            variables = json.dumps({"BATCH_INDEX": str(node.index) if has_index else None})
        elif "function" in node.work and "env" not in node.work:
            variables = json.dumps(
                {
                    "BATCH_TEMP_DIR": temp_directory(tree, (node.head or node).id),
                    "BATCH_CHILD_RESULTS": CHILD_RESULTS if node.id in results else None,
                }
            )
        walltime, number = node.request.resources.walltime, node.index if definition.is_array else node.id
        words = shlex.join([script, variables, *(word for pair in files.items() for word in pair)])
        lines.append(f"_item {node.id} '#{number}' {int(walltime.total_seconds()) if walltime else 0} {words}\n")
    return to_bytes(f"{{ _left={len(lines)}\n{''.join(lines)}}}\n")


class Report(NamedTuple):
    """
    How one item ended.

    :param how: with ``number`` as its ``exit`` code or its ``signal``, or ``late``
    :param place: its directory in the pilot's, if that was kept
    :param files: its result and what it spawned; None if they must be read from ``place``
    """

    node: int
    how: str
    number: int
    seconds: float
    place: str
    files: tuple[bytes, bytes] | None


@dataclass(frozen=True)
class Reading:
    """
    How far a driver has read the file of a chunk that is taken.

    :param pilot: the number of the one that took it; None while that is not written, or is damaged
    :param is_given_back: its slot has let go of it
    """

    offset: int = 0
    pilot: int | None = None
    machine: str = ""
    is_given_back: bool = False

    def after(self, data: bytes) -> tuple[Reading, list[Report]]:
        """``data`` starts at ``offset``. A line that is unfinished waits, and a damaged one is skipped."""
        whole, read, reports = data[: data.rfind(b"\n") + 1], self, []
        lines = whole.split(b"\n")
        if not self.offset and (owner := lines.pop(0).partition(b" "))[0].isdigit():
            read = Reading(pilot=int(owner[0]), machine=owner[2].decode(errors="replace"))
        for line in lines:
            with contextlib.suppress(ValueError):
                reports.append(_report(line))
        return replace(
            read, offset=self.offset + len(whole), is_given_back=self.is_given_back or b"." in lines
        ), reports


def _report(line: bytes) -> Report:
    head, result, spawn = line.split(b"\x1f", 2)
    node, how, number, microseconds, place = head.split(b" ")
    if how not in _HOW or not (place == b"-" or place.replace(b".", b"", 1).isdigit()):
        raise ValueError(line)
    files = None if spawn.startswith(b"\x1f") else (result.replace(b"\x1e", b"\n"), spawn.replace(b"\x1e", b"\n"))
    seconds = max(0, int(microseconds)) / 1_000_000
    return Report(int(node), how.decode(), int(number), seconds, "" if place == b"-" else place.decode(), files)
