"""What the engine asks about a run of DAGMan."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from airflow_provider_batch._model import dag
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources, check_names
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import State
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._schedulers.base import Workflows
from airflow_provider_batch._schedulers.htcondor import dag_files
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.base import Transport

_LOG_TAIL_BYTES = 64 * 1024
_MAX_ERROR_LINES = 5
_ERROR = re.compile(r"\b(?:ERROR|Error)\b|submit error|Failed to|\(line \d+\)|\.dag:\d+")


class Dagman(Workflows):
    title = "DAGMan"

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def log_of(self, handle: JobHandle) -> str:
        return handle.native[dag.COPY] + dag_files.DEBUG_LOG

    async def failed_nodes(self, handle: JobHandle) -> Mapping[str, str]:
        return (await dag_files.read_progress(self._transport, handle.native[dag.COPY])).failed

    async def nodes(
        self, handle: JobHandle, read: Callable[[str], Awaitable[str]]
    ) -> Mapping[str, tuple[State, str] | None]:
        if (record := await dag_files.read_record(self._transport, str(handle.directory))) is None:
            return {}
        names: list[str] = []
        with contextlib.suppress(InvalidInput):  # a file that it includes is gone
            source = await read(f"{handle.directory}/{dag_files.ORIGINAL}/{record.name}")
            names = (await dag_files.outline(self._transport, source, posixpath.dirname(record.copy))).nodes
        progress = await dag_files.read_progress(self._transport, record.copy)
        return {
            **dict.fromkeys(names),
            **dict.fromkeys(sorted(progress.done), (State.SUCCEEDED, "")),
            **{name: (State.FAILED, why) for name, why in progress.failed.items()},
        }

    async def own_errors(self, handle: JobHandle) -> list[str]:
        [tail] = await files.read(
            self._transport, [files.Slice(self.log_of(handle), -_LOG_TAIL_BYTES, _LOG_TAIL_BYTES)]
        )
        lines = re.findall(r"(?m)^[\d/]+ [\d:]+ (?!Running: )(.*)$", to_text(tail.data) if tail else "")
        return list(dict.fromkeys(filter(_ERROR.search, lines)))[:_MAX_ERROR_LINES]

    async def resume(
        self,
        handle: JobHandle,
        spec: JobSpec,
        nodes: Sequence[str] | None,
        resources: Resources,
        read: Callable[[str], Awaitable[str]],
    ) -> tuple[JobSpec, dag.Resumption]:
        name, directory = f"Job {dag.dagman_of(handle)}", str(handle.directory)
        if not (record := await dag_files.read_record(self._transport, directory)):
            raise InvalidInput(f"{name} is not a DAG that Airflow submitted, or its directory is gone.")
        original, cwd = f"{directory}/{dag_files.ORIGINAL}/{record.name}", posixpath.dirname(record.copy)
        outline = await dag_files.outline(self._transport, await read(original), cwd)
        progress = await dag_files.read_progress(self._transport, record.copy)
        if nodes is None:
            if progress.has_succeeded:
                raise InvalidInput(f"{name} is a DAG that succeeded. Name the nodes to run again in dag_nodes.")
            again = outline.with_descendants(_outermost(node, outline) for node in progress.failed)
            done = progress.done
        else:
            if not nodes:
                raise InvalidInput("dag_nodes must be a list of one or more node names.")
            check_names(nodes, {*outline.nodes, *outline.nested}, "DAG node")
            again = outline.with_descendants(nodes)
            done = frozenset(node for node in progress.done if _outermost(node, outline) not in again)
        changed = {node: resources.over(record.resources.get(node, Resources())) for node in again if resources.given()}
        resumption = dag.Resumption(directory, tuple(sorted(done)), {**record.resources, **changed})
        return replace(spec, dag_file=original, local_dag_file=None, cwd=cwd), resumption


def _outermost(node: str, outline: dag_files.Outline) -> str:
    splice = node.partition("+")[0]
    return splice if splice in outline.nested else node
