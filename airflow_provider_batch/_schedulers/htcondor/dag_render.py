"""
From a user's DAG file to the submit file of a DAGMan job.

DAGMan obeys any rescue file that bears its DAG file's name, however old. So every job runs a copy under a name of its
own, and the only rescue file that it can find is the one that we put there.
"""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_provider_batch._model.dag import check_dag_arguments
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.key import token_of
from airflow_provider_batch._model.resources import Resources, check_names
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Rendered, Submission
from airflow_provider_batch._model.text import to_bytes, to_text
from airflow_provider_batch._schedulers.htcondor import (
    client,
    dag_files,
    events,
    holding,
    quoting,
    requests,
    tags,
)
from airflow_provider_batch._schedulers.htcondor.dag_files import Outline, Record
from airflow_provider_batch._schedulers.htcondor.quoting import as_lines, from_macros, from_options
from airflow_provider_batch._schedulers.htcondor.render import merged_environment
from airflow_provider_batch._schedulers.htcondor.settings import HTCondorSettings
from airflow_provider_batch._schedulers.htcondor.submit_file import Definitions, canonical, statements
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.base import Transport

# The flags of condor_submit_dag that leave the choice of files, schedd and rescue file to us.
_WITH_VALUE = (
    *("-maxidle", "-maxjobs", "-maxpre", "-maxpost", "-maxhold", "-priority"),
    *("-config", "-debug", "-notification", "-include_env"),
)
_SWITCHES = (
    *("-alwaysrunpost", "-dontalwaysrunpost", "-suppress_notification", "-dont_suppress_notification"),
    *("-do_recurse", "-import_env", "-allowversionmismatch"),
)
# How often DAGMan puts its counts of nodes in its own ad. Its default is 300 s.
_COUNTS_EVERY = {"_CONDOR_DAGMAN_QUEUE_UPDATE_INTERVAL": "15"}
_STATUS_COMMAND = re.compile(r"^(?=[ \t]*NODE_STATUS_FILE\b)", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class _Start:
    cwd: str
    fingerprint: str
    done: Collection[str] = ()
    resources: Mapping[str, Resources] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


async def render(submission: Submission, settings: HTCondorSettings, transport: Transport) -> Rendered:
    """Queues nothing, but writes the copy: only the site's ``condor_submit_dag`` knows how its DAGMan is started."""
    spec, source = submission.spec, submission.source or ""
    _check(spec, settings)
    flags, variables = _flags(spec.options), NodeVariables(spec, settings)
    outline = await dag_files.outline(transport, source, submission.cwd)
    described = json.dumps([spec.fingerprint(), source, outline.includes])
    start = await _starting_point(submission, hashlib.sha256(described.encode()).hexdigest()[:16], transport)
    cwd, by_node, notes = start.cwd, start.resources, list(start.notes)

    name = posixpath.basename(submission.source_name or "")
    stem = re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", name.removesuffix(".dag"))[:80]
    copy = f"{stem}.{token_of(submission.key)}.dag"
    text, had_status_file = _STATUS_COMMAND.subn("# ", source)
    if had_status_file:
        notes.append(f"The DAG's NODE_STATUS_FILE is written to {cwd}/{copy}{dag_files.STATUS} instead")
    text += f"\nNODE_STATUS_FILE {copy}{dag_files.STATUS} 1\n{variables.lines(outline, by_node)}"
    written = {copy: text, **(spec.files if cwd == submission.directory else {})}
    await _write(transport, cwd, written)
    if spec.local_dag_file:
        await _check_submit_files(transport, cwd, outline.submit_files)

    # -force is handed down to sub-DAGs, which then disregard their old rescue files. It would set ours aside too.
    generated = await _submit_file(transport, cwd, copy, ["-force", *flags])
    if skipped := sorted(set(start.done) - set(outline.special)):
        await _write(transport, cwd, {copy + dag_files.FIRST_RESCUE: "".join(f"DONE {node}\n" for node in skipped)})
        notes.append(f"Resuming the DAG, with {len(skipped)} of its nodes done already")
    parts, defined = list(statements(generated)), Definitions()
    for statement in parts:
        defined.read(statement)
    for command, value in variables.for_dagman.items():
        defined.define(command, value)
    ours = {
        **variables.for_dagman,
        **merged_environment(defined, _COUNTS_EVERY, {}),
        **events.commands(submission),
        "batch_name": quoting.text(submission.name, "name"),
        f"MY.{tags.KEY}": quoting.string(submission.key, "The key"),
        f"MY.{tags.DIRECTORY}": quoting.string(submission.directory, "The job's directory"),
        f"MY.{tags.DAG}": quoting.string(f"{cwd}/{copy}", "The DAG's directory"),
        **holding.around_policy(defined),
        **holding.commands(),
    }
    lines = as_lines(ours)
    return Rendered(
        replace(submission, cwd=cwd),
        "".join(each.text if each.queue_arguments is None else lines + each.text for each in parts),
        files={
            dag_files.RECORD: Record(f"{cwd}/{copy}", name, start.fingerprint, by_node).to_bytes(),
            f"{dag_files.ORIGINAL}/{name}": to_bytes(source),
        },
        warnings=tuple(dict.fromkeys((*variables.warnings, *notes))),
    )


def _check(spec: JobSpec, settings: HTCondorSettings) -> None:
    if settings.client != "cli":
        raise InvalidInput(f"dag_file needs client=cli, and {settings.conn_id!r} has client={settings.client}.")
    check_dag_arguments(spec)


def _flags(options: Mapping[str, Any]) -> list[str]:
    given = {name.lower(): value for name, value in options.items() if name.startswith("-")}
    check_names(given, (*_WITH_VALUE, *_SWITCHES), "DAGMan option")
    words = []
    for name, value in given.items():
        if isinstance(value, bool) != (name in _SWITCHES):
            raise InvalidInput(f"The DAGMan option {name} takes {'True or False' if name in _SWITCHES else 'a value'}.")
        words += [name] * value if name in _SWITCHES else [name, quoting.one_line(str(value), name)]
    return words


async def _starting_point(submission: Submission, fingerprint: str, transport: Transport) -> _Start:
    resumption, afresh = submission.resumption, _Start(submission.cwd, fingerprint)
    if resumption is None or (record := await dag_files.read_record(transport, resumption.directory)) is None:
        return afresh
    # An uploaded DAG goes back to the directory that has the output of its finished nodes.
    cwd = posixpath.dirname(record.copy)
    if resumption.done is not None:
        return _Start(cwd, record.fingerprint, resumption.done, resumption.resources)
    if record.fingerprint != fingerprint:
        return replace(afresh, notes=("The DAG file or the task's arguments have changed, so every node runs again",))
    progress = await dag_files.read_progress(transport, record.copy)
    return afresh if progress.has_succeeded else _Start(cwd, fingerprint, progress.done, record.resources)


async def _write(transport: Transport, cwd: str, texts: Mapping[str, str]) -> None:
    if (await files.shell(transport, '[ ! -e "$1" ] || [ -w "$1" ]', cwd)).returncode:
        raise InvalidInput(f"{cwd} on {transport.host} is not writable, and DAGMan keeps its files there.")
    await files.write(transport, cwd, {name: to_bytes(text) for name, text in texts.items()})


async def _check_submit_files(transport: Transport, cwd: str, names: Collection[str]) -> None:
    paths = list(dict.fromkeys(posixpath.join(cwd, name) for name in names))
    for path, content in zip(paths, await files.read(transport, list(map(files.Slice, paths))), strict=True):
        if content is None:
            raise InvalidInput(
                f"local_dag_file is uploaded alone, and its submit file {path} is not on {transport.host}. "
                "Describe the jobs inside the DAG file, or set cwd to the directory that has their files."
            )


async def _submit_file(transport: Transport, cwd: str, copy: str, flags: list[str]) -> str:
    argv = ["condor_submit_dag", "-no_submit", *flags, copy]
    answer = await transport.run(argv, cwd=cwd)
    [content] = await files.read(transport, [files.Slice(f"{cwd}/{copy}.condor.sub", 0, dag_files.LONGEST_FILE)])
    if answer.returncode or content is None:
        said = f"{answer.err[:500]} {answer.out.partition('Usage:')[0][:500]}".strip()
        raise client.failed_submit("condor_submit_dag", said, is_verdict=True, was_not_found=answer.was_not_found)
    return to_text(content.data)


class NodeVariables:
    """
    The ``VARS`` lines through which a DAG's arguments reach the jobs of its nodes.

    :ivar defaults: submit commands that a node's own beat
    :ivar commands: submit commands that beat a node's own
    """

    def __init__(self, spec: JobSpec, settings: HTCondorSettings) -> None:
        self._settings, self._resources = settings, spec.resources
        self.warnings: list[str] = []
        self.defaults = _native(settings.defaults.options) | self._requests(settings.defaults.resources)
        self.commands = {
            **from_macros(spec.macros),
            **_native({name: value for name, value in spec.options.items() if not name.startswith("-")}),
            **self._requests(spec.resources),
        }

    @property
    def for_dagman(self) -> dict[str, str]:
        """Sites demand custom attributes and an account of every job, so DAGMan's own gets them too."""
        given = self.defaults | self.commands
        shared = ("my.", "accounting_group")
        return {name: value for name, value in given.items() if canonical(name).startswith(shared)}

    def lines(self, outline: Outline, by_node: Mapping[str, Resources]) -> str:
        # Of two VARS with one name the later wins, which a default must not.
        taken = set(map(canonical, (*outline.variables, *self.commands)))
        if "request_gpus" in taken and self._settings.defaults.resources.gpu_type:  # the type goes with the count
            taken.add("require_gpus")
        defaults = {name: value for name, value in self.defaults.items() if canonical(name) not in taken}
        everything = self._resources.over(self._settings.defaults.resources)
        commands = self.commands | self._placement(everything)
        if outline.nested and (defaults or commands or by_node.keys() & outline.nested):
            self.warnings.append(f"Options, macros and resources do not reach the nodes of {', '.join(outline.nested)}")
        # ALL_NODES would take in the DAGMan job of a sub-DAG.
        targets = [*(outline.nodes if outline.nested else ["ALL_NODES"]), *outline.special]
        text = [_vars(node, "PREPEND", defaults) + _vars(node, "APPEND", commands) for node in targets]
        for node in filter(by_node.__contains__, outline.nodes):
            own = self._requests(by_node[node]) | self._placement(by_node[node].over(everything))
            text.append(_vars(node, "APPEND", own))
        return "".join(text)

    def _requests(self, resources: Resources) -> dict[str, str]:
        resources, warnings = resources.clamp(self._settings.limits)
        self.warnings += warnings + requests.inexpressible(resources)
        return requests.as_commands(resources)

    def _placement(self, resources: Resources) -> dict[str, str]:
        if resources.sites is None and resources.exclude_sites is None:
            return {}
        theirs = self.commands.get("requirements", "$(requirements:true)")
        return {
            **requests.site_commands(resources),
            "requirements": " && ".join([f"({theirs})", *requests.placement(self._settings.site_attribute, ())]),
        }


def _native(options: Mapping[str, object]) -> dict[str, str]:
    return {name.replace("+", "MY."): value for name, value in from_options(options, "The option").items()}


def _vars(node: str, place: str, commands: Mapping[str, str]) -> str:
    escaped = {name: value.replace("\\", "\\\\").replace('"', '\\"') for name, value in commands.items()}
    return "".join(f'VARS {node} {place} {name}="{value}"\n' for name, value in escaped.items())
