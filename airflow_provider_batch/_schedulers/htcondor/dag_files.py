"""Reading DAGMan's files: a DAG's outline, and how far a run of it has come."""

from __future__ import annotations

import asyncio
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.stored import check_version, decode, encode
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.base import Transport

VERSION = 1
# In the job's directory:
RECORD = ".batch/dag.json"
ORIGINAL = ".batch/dag"  # a directory with the user's file as it was
# Added to the name of the copy:
STATUS = ".status"
DEBUG_LOG = ".dagman.out"
FIRST_RESCUE = ".rescue001"
_SECOND_RESCUE = ".rescue002"  # DAGMan's own, in a run that began with ours

_DONE, _ERROR = "5", "6"
LONGEST_FILE = 32 * MIB
_LONGEST_STATUS = 8 * LONGEST_FILE

_MOST_INCLUDES = 100
# Nodes outside the graph. They run every time, and ALL_NODES leaves them out.
_SPECIAL = ("FINAL", "SERVICE", "PROVISIONER")


@dataclass
class Outline:
    """
    :ivar nested: splices and sub-DAGs, whose own nodes are in other files
    :ivar submit_files: as named, relative to the directory in which the DAG runs
    :ivar includes: the text of each included file, by its name in the DAG file
    """

    nodes: list[str] = field(default_factory=list)
    special: list[str] = field(default_factory=list)
    nested: list[str] = field(default_factory=list)
    edges: list[tuple[list[str], list[str]]] = field(default_factory=list)
    submit_files: list[str] = field(default_factory=list)
    variables: set[str] = field(default_factory=set)
    includes: dict[str, str] = field(default_factory=dict)

    def with_descendants(self, names: Iterable[str]) -> set[str]:
        leaving = defaultdict(list)
        for number, (parents, _) in enumerate(self.edges):
            for parent in parents:
                leaving[parent].append(number)
        reached = set(names)
        followed: set[int] = set()
        frontier = list(reached)
        while frontier:
            for number in set(leaving[frontier.pop()]) - followed:
                followed.add(number)
                frontier += set(self.edges[number][1]) - reached
                reached.update(self.edges[number][1])
        return reached


async def outline(transport: Transport, source: str, cwd: str) -> Outline:
    """Of a DAG file and all that it includes."""
    includes: dict[str, str] = {}
    unread = _included(source)
    while unread:
        if len(includes) + len(unread) > _MOST_INCLUDES:
            raise InvalidInput(f"The DAG file includes more than the limit of {_MOST_INCLUDES} files.")
        slices = [files.Slice(posixpath.join(cwd, name), 0, LONGEST_FILE) for name in unread]
        for name, piece, content in zip(unread, slices, await files.read(transport, slices), strict=True):
            if content is None:
                raise InvalidInput(f"The DAG file includes {piece.path}, which is not a file on {transport.host}.")
            includes[name] = to_text(content.data)
        unread = [name for name in _included("\n".join(includes.values())) if name not in includes]
    return _read([source, *includes.values()], Outline(includes=includes))


def _included(source: str) -> list[str]:
    return list(dict.fromkeys(words[0].strip('"') for keyword, words in _commands(source) if keyword == "INCLUDE"))


def _read(sources: Iterable[str], found: Outline) -> Outline:
    descriptions, named = set(), []
    for keyword, words in (command for source in sources for command in _commands(source)):
        upper = [word.upper() for word in words]
        if keyword in ("JOB", "NODE", *_SPECIAL) and len(words) > 1:
            (found.special if keyword in _SPECIAL else found.nodes).append(words[0])
            if not words[1].startswith(("{", "@=")) and not {"NOOP", "DONE"} & set(upper[2:]):
                directory = words[upper.index("DIR", 2) + 1] if "DIR" in upper[2:-1] else ""
                named.append((directory, words[1]))
        elif keyword == "SUBMIT-DESCRIPTION":
            descriptions.add(words[0])
        elif keyword in ("SPLICE", "SUBDAG") and len(words) > 1:
            found.nested.append(words[keyword == "SUBDAG"])
        elif keyword == "PARENT" and "CHILD" in upper:
            found.edges.append((words[: upper.index("CHILD")], words[upper.index("CHILD") + 1 :]))
        elif keyword == "VARS":
            found.variables.update(re.findall(r'([+\w.]+)\s*=\s*"', " ".join(words)))
    found.submit_files = [posixpath.join(directory, name) for directory, name in named if name not in descriptions]
    return found


def _commands(source: str) -> Iterator[tuple[str, list[str]]]:
    """Each keyword with the words after it. Comments and the bodies of submit descriptions are passed over."""
    end_of_body = None
    for line in re.sub(r"\\[ \t]*\r?\n", "", re.sub(r"(?m)^[ \t]*#.*$", "", source)).splitlines():
        words = line.split()
        if end_of_body:
            end_of_body = None if words[:1] == [end_of_body] else end_of_body
        elif len(words) > 1:
            yield words[0].upper(), words[1:]
            end_of_body = "}" if words[-1] == "{" else f"@{words[-1][2:]}" if words[-1].startswith("@=") else None


@dataclass(frozen=True)
class Record:
    """
    :param copy: the file that DAGMan runs, in the directory where it runs
    :param name: of the user's file
    :param fingerprint: of the spec, the DAG file and the files that it includes
    :param resources: as in ``Resumption``
    """

    copy: str
    name: str
    fingerprint: str
    resources: Mapping[str, Resources] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        return json.dumps({"version": VERSION, **encode(self)}).encode()


@dataclass(frozen=True)
class Progress:
    """``failed`` has DAGMan's reason for each node. A node of a splice is named ``splice+node``."""

    done: frozenset[str]
    failed: Mapping[str, str]
    has_succeeded: bool


async def read_record(transport: Transport, directory: str) -> Record | None:
    [content] = await files.read(transport, [files.Slice(f"{directory}/{RECORD}", 0, LONGEST_FILE)])
    if content is None:
        return None
    stored = json.loads(content.data)
    check_version(stored, VERSION, "a DAG's record")
    return decode(Record, stored)


async def read_progress(transport: Transport, copy: str) -> Progress:
    """DAGMan writes no rescue file if it is removed while held, or dies. Its status file then still tells."""
    slices = [files.Slice(copy + suffix, 0, _LONGEST_STATUS) for suffix in (STATUS, FIRST_RESCUE, _SECOND_RESCUE)]
    texts = [to_text(each.data) if each else "" for each in await files.read(transport, slices)]
    return await asyncio.to_thread(_progress, *texts)


def _progress(status: str, *rescues: str) -> Progress:
    # A line that was cut short could name another node.
    done = {name for text in rescues for name in re.findall(r"(?m)^DONE (\S+)\n", text)}
    failed, has_succeeded = {}, False
    for block in re.findall(r"(?ms)^\[$(.*?)^\]$", status):
        ad = {name: value.strip('"') for name, value in re.findall(r'(?m)^\s*(\w+) = (".*"|\w+);(?: /\*.*)?$', block)}
        has_succeeded |= ad.get("DagStatus") == _DONE
        if ad.get("NodeStatus") == _DONE:
            done.add(ad["Node"])
        elif ad.get("NodeStatus") == _ERROR:
            failed[ad["Node"]] = ad.get("StatusDetails", "")
    # DAGMan makes up join nodes, and numbers them anew in each run.
    return Progress(frozenset(name for name in done if "_condor_join_node" not in name), failed, has_succeeded)
