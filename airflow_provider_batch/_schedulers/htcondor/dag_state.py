"""What one run of DAGMan has left on disk: our record of it, its rescue files and its node status file."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.stored import check_version, decode, encode
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._schedulers.htcondor.dag_file import LONGEST_FILE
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
_LONGEST_STATUS = 8 * LONGEST_FILE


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
