"""A job as its author describes it."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.call import parts_of_call
from airflow_provider_batch._model.checkpoint import Checkpoint
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.options import check_options
from airflow_provider_batch._model.products import parse_produces, parse_publish
from airflow_provider_batch._model.references import (
    MARKER,
    Reference,
    ReferenceWord,
    is_list_of_references,
    is_reference,
    references_in,
    spliced,
    stored_words,
    with_references,
)
from airflow_provider_batch._model.resources import RESOURCE_NAMES, Resources, check_names, parse_line
from airflow_provider_batch._model.rules import DEFAULT_HELD_TIMEOUT, Rules
from airflow_provider_batch._model.staged_paths import parse_staged
from airflow_provider_batch._model.status import Word
from airflow_provider_batch._model.text import to_bytes

_RULE_NAMES = ("exit_codes", "held_timeout", "queue_timeout", "on_lost")
_WITH_REFERENCES = ("command", "args", "env", "macros", "container")
_WITHOUT_REFERENCES = (
    "setup",
    "cwd",
    "script",
    "submit_file",
    "dag_file",
    "options",
    "requirements",
    "python",
    "publish",
    "checkpoint",
)
_NOT_THE_JOB = (*_RULE_NAMES, "escalate", "publish", "task_env", "checkpoint")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Linux refuses to start a program with one argument or variable that is longer.
LONGEST_WORD = 128 * 1024 - 1
LONGEST_ARGV = 2_000_000  # of the 2 MiB that it usually allows for all arguments and variables together


class Kind(Word):
    """What a job runs. Each value is the argument that gives it."""

    COMMAND = "command"
    SCRIPT = "script"
    SUBMIT_FILE = "submit_file"
    DAG_FILE = "dag_file"

    @property
    def is_wrapped(self) -> bool:
        return self in (Kind.COMMAND, Kind.SCRIPT)


_PAYLOADS = {kind.value: kind for kind in Kind} | {f"local_{kind}": kind for kind in Kind if kind is not Kind.COMMAND}


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """
    One job. The fields are the operators' arguments, and are checked at once.

    Give exactly one of ``command``, ``script``, ``submit_file`` and ``dag_file``. The last three are paths on the
    submit host, and each has a ``local_`` twin for a file on this machine.

    :param files: texts to put in the job's directory, by relative path
    :param task_env: like ``env``, but other values do not make it another job
    :param requirements: for a function, the lines of a requirements file
    :param python: the interpreter that their environment is made from, as an argv
    :param worker_dir: what relative paths on the worker in ``inputs`` and ``outputs`` start from; by default the
        current directory
    """

    command: str | Sequence[Any] | None = None
    script: str | None = None
    local_script: str | None = None
    submit_file: str | None = None
    local_submit_file: str | None = None
    dag_file: str | None = None
    local_dag_file: str | None = None
    args: Sequence[Any] = ()
    macros: Mapping[str, Any] = field(default_factory=dict)

    name: str | None = None
    env: Mapping[str, Any] = field(default_factory=dict, repr=False)
    setup: str | Sequence[str] | None = None
    cwd: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict, repr=False)
    container: str | None = None
    inputs: Mapping[Any, Any] = field(default_factory=dict)
    outputs: Mapping[Any, Any] = field(default_factory=dict)
    worker_dir: str | None = None
    produces: str | Sequence[str] | Mapping[str, Any] | None = None
    publish: str | None = None
    reuse: bool = False
    checkpoint: bool | Mapping[str, Any] | None = None
    task_env: Mapping[str, Any] = field(default_factory=dict)
    requirements: Sequence[str] = field(default=(), repr=False)
    python: Sequence[str] = ()

    cpus: int | str | None = None
    memory: int | float | str | None = None
    disk: int | float | str | None = None
    gpus: int | str | None = None
    nodes: int | str | None = None
    ntasks: int | str | None = None
    ntasks_per_node: int | str | None = None
    walltime: timedelta | str | None = None
    partition: str | None = None
    account: str | None = None
    priority: int | str | None = None
    sites: str | Sequence[str] | None = None
    exclude_sites: str | Sequence[str] | None = None

    exit_codes: Mapping[Any, str] = field(default_factory=dict)
    held_timeout: timedelta | float | str | None = DEFAULT_HELD_TIMEOUT
    queue_timeout: timedelta | float | str | None = None
    on_lost: str = "retry"
    escalate: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        given = [name for name in _PAYLOADS if getattr(self, name) is not None]
        if len(given) != 1:
            raise InvalidInput(f"Give exactly one of {', '.join(_PAYLOADS)}; got {' and '.join(given) or 'none'}.")
        refuse_references({name: getattr(self, name) for name in _WITHOUT_REFERENCES})
        for name, value in self._normalised().items():
            object.__setattr__(self, name, value)
        if isinstance(self.command, str | tuple) and not "".join(self.command).strip():
            raise InvalidInput("command is empty.")
        if self.setup and not self.kind.is_wrapped:
            raise InvalidInput(f"setup cannot be used with {given[0]}, which runs as it is written.")
        if self.checkpoint and not self.kind.is_wrapped:
            raise InvalidInput(
                f"checkpoint cannot be used with {given[0]}, which runs as it is written. Use command, or put "
                "checkpoint_exit_code in the submit file."
            )
        if self.args and self.kind is not Kind.SCRIPT:
            raise InvalidInput(f"args belongs to script, not to {given[0]}.")
        if self.macros and self.kind.is_wrapped:
            raise InvalidInput(f"macros belongs to submit_file, not to {given[0]}.")
        if (self.inputs or self.outputs) and self.kind is Kind.SUBMIT_FILE and (self.submit_file or self.cwd):
            raise InvalidInput(
                "inputs and outputs are in the job's directory, and a submit file runs there only as "
                "local_submit_file, with no cwd."
            )
        if not self.kind.is_wrapped and any(isinstance(value, tuple) for value in self.env.values()):
            raise InvalidInput(f"A list of references in env cannot be used with {given[0]}. Give each its own name.")
        check_options(self.options)
        _ = self.rules

    def _normalised(self) -> dict[str, Any]:
        """Every field in its one plain form: words are ``str``, sizes are MiB, and no mapping is None."""
        paths = [name for name in (*_PAYLOADS, "cwd", "name") if name != "command" and getattr(self, name) is not None]
        setup = "\n".join(_words(self.setup, "setup")) if isinstance(self.setup, list | tuple) else self.setup
        checkpoint = Checkpoint.parse(self.checkpoint)
        is_argv = self.command is not None and not isinstance(self.command, str)
        return {
            **self.resources.arguments(),
            **{name: parse_line(getattr(self, name), name) for name in paths},
            "command": _argv(self.command, "command") if is_argv else _shell_text(self.command, "command"),
            "setup": _shell_text(setup, "setup"),
            "args": _argv(self.args or (), "args"),
            "env": _variables(_mapping(self.env, "env")),
            "task_env": _variables(_mapping(self.task_env, "task_env")),
            "requirements": _words(self.requirements or (), "requirements"),
            "python": _words(self.python or (), "python"),
            "macros": {
                name: _word(value, f"macros[{name!r}]") for name, value in _mapping(self.macros, "macros").items()
            },
            "options": _mapping(self.options, "options"),
            "files": _files(_mapping(self.files, "files")),
            "container": _image(self.container),
            "produces": parse_produces(self.produces),
            "publish": parse_publish(self.publish),
            "reuse": _switch(self.reuse, "reuse"),
            "checkpoint": checkpoint and checkpoint.to_json(),
            "inputs": parse_staged(_mapping(self.inputs, "inputs"), "inputs"),
            "outputs": parse_staged(_mapping(self.outputs, "outputs"), "outputs"),
            "worker_dir": os.path.abspath(self.worker_dir or ".") if self.inputs or self.outputs else None,
            "exit_codes": _mapping(self.exit_codes, "exit_codes"),
            "escalate": _factors(_mapping(self.escalate, "escalate")),
        }

    @property
    def kind(self) -> Kind:
        return next(kind for name, kind in _PAYLOADS.items() if getattr(self, name) is not None)

    @property
    def is_function(self) -> bool:
        return {job_directory.PYTHON_RUNTIME, job_directory.PYTHON_CALL} <= self.files.keys()

    @property
    def remote_file(self) -> str | None:
        return self.script or self.submit_file or self.dag_file

    @property
    def local_file(self) -> str | None:
        return self.local_script or self.local_submit_file or self.local_dag_file

    @property
    def destinations(self) -> dict[str, str]:
        """``outputs``, by absolute paths."""
        base = self.worker_dir or ""
        return {os.path.join(base, os.path.expanduser(path)): name for path, name in self.outputs.items()}

    @property
    def resources(self) -> Resources:
        return Resources.parse({name: getattr(self, name) for name in RESOURCE_NAMES})

    @property
    def rules(self) -> Rules:
        rules, asked = Rules.parse(**{name: getattr(self, name) for name in _RULE_NAMES}), self.checkpointing
        return replace(rules, checkpoint=(asked.exit_code, asked.signal)) if asked else rules

    @cached_property
    def checkpointing(self) -> Checkpoint | None:
        return Checkpoint.parse(self.checkpoint)

    def with_resources(self, resources: Resources) -> JobSpec:
        return replace(self, **resources.arguments())

    @cached_property
    def references(self) -> list[Reference]:
        """All that its arguments have."""
        return list(references_in(self._referring()))

    def with_references(self, change: Callable[[Reference], Reference]) -> JobSpec:
        if not self.references:
            return self
        changed = with_references(self._referring(), change)
        if call := changed.pop("call", None):
            changed["files"] = {**self.files, job_directory.PYTHON_CALL: json.dumps(call)}
        return replace(self, **changed)

    def _referring(self) -> dict[str, Any]:
        call = self.files[job_directory.PYTHON_CALL] if self.is_function else ""
        words = {name: stored_words(getattr(self, name)) for name in _WITH_REFERENCES}
        return words | ({"call": json.loads(call)} if MARKER in call else {})

    def fingerprint(self) -> str:
        """Changes when the job would do or ask for something else; not when only its rules change."""
        work = {name: value for name, value in self.wherever_it_is_from().items() if name not in _NOT_THE_JOB}
        return hashlib.sha256(json.dumps(work, sort_keys=True).encode()).hexdigest()[:16]

    def wherever_it_is_from(self) -> dict[str, Any]:
        """``to_json``, less what depends on where the DAG lies, and on how a function's source is laid out."""
        stored = self.to_json()
        # An upload's place on the worker changes with the DAG bundle's version, which makes no other job.
        stored |= {name: os.path.basename(path) for name, path in stored.items() if name.startswith("local_")}
        base = stored.pop("worker_dir", "")
        for staged in stored.keys() & {"inputs", "outputs"}:
            stored[staged] = {path.removeprefix(f"{base}/"): name for path, name in stored[staged].items()}
        if self.is_function:
            stored["files"] = parts_of_call(self.files)
        return stored

    def to_json(self) -> dict[str, Any]:
        """Keyword arguments that make this spec again."""
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        given |= {name: stored_words(given[name]) for name in _WITH_REFERENCES if given[name]}
        kept = {name: value for name, value in given.items() if value not in (None, (), {}) or name == "held_timeout"}
        if not self.reuse:
            del kept["reuse"]
        stored: dict[str, Any] = json.loads(json.dumps(kept, default=_plain))
        return stored


def refuse_references(arguments: Mapping[str, object]) -> None:
    if name := next((name for name, value in arguments.items() if any(references_in(value))), None):
        raise InvalidInput(
            f"{name} cannot hold a reference. Give the path as text, and to have it checked, put it in env."
        )


def _plain(value: object) -> str:
    return f"{value.total_seconds():f}s" if isinstance(value, timedelta) else str(value)


def _mapping(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise InvalidInput(f"{name} must be a dict, not {type(value).__name__}.")
    return {str(key): each for key, each in (value or {}).items()}


def _shell_text(value: object, name: str) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or "\0" in value:
        raise InvalidInput(f"{name} must be text without a NUL character.")
    checked_size(value, name)
    return value


def checked_size(text: str, name: str) -> int:
    """In bytes. JSON can spell half of a surrogate pair, which has none."""
    try:
        return len(to_bytes(text))
    except UnicodeEncodeError:
        raise InvalidInput(f"{name} holds half of a surrogate pair, which no program can be given.") from None


def _word(value: object, name: str) -> str:
    if isinstance(value, ReferenceWord):
        return value
    if isinstance(value, Mapping) and MARKER in value:
        return ReferenceWord.of(value)
    # The value may be a secret, so no message quotes it.
    if not isinstance(value, str | int | float | os.PathLike):
        raise InvalidInput(f"{name} must be text or a number, not {type(value).__name__}.{_hint_for(value)}")
    word = str(value)
    if "\0" in word:
        raise InvalidInput(f"{name} holds a NUL character, which no program can be given.")
    if checked_size(word, name) > LONGEST_WORD:
        raise InvalidInput(f"{name} is longer than the limit of 128 KiB. Pass it in a file.")
    return word


def _hint_for(value: object) -> str:
    if isinstance(value, dict) and any(references_in(value)):
        return f" Choose one of its products, as in step.output[{next(iter(value))!r}]."
    if value is None or (isinstance(value, list) and None in value):
        return " If it is a task's output: a job returns references only with produces, and a skipped one returns None."
    return ""


def _words(values: object, name: str) -> tuple[str, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        raise InvalidInput(f"{name} must be a list, not {type(values).__name__}.")
    return tuple(_word(value, f"{name}[{index}]") for index, value in enumerate(spliced(values)))


def _argv(values: object, name: str) -> tuple[str, ...]:
    words = _words(values, name)
    # Each also takes a pointer and a NUL.
    if sum(len(to_bytes(word)) + 9 for word in words) > LONGEST_ARGV:
        raise InvalidInput(
            f"{name} is longer than the {LONGEST_ARGV:,} bytes that a program can be given. "
            "Put a long list of references in env, where it arrives as a file."
        )
    return words


def _switch(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidInput(f"{name} must be True or False, not {value!r}.")
    return value


def _variables(env: Mapping[str, object]) -> dict[str, str | tuple[str, ...]]:
    for name in env:
        if not _VARIABLE_NAME.fullmatch(name):
            raise InvalidInput(f"The env name {name!r} must be letters, digits and underscores, with no digit first.")
    return {
        name: (_words if is_list_of_references(value) else _word)(value, f"env[{name!r}]")
        for name, value in env.items()
    }


def _files(files: Mapping[str, object]) -> Mapping[str, object]:
    for path, text in files.items():
        if {"", ".."} & set(parse_line(path, "A path in files").split("/")) or not isinstance(text, str):
            raise InvalidInput(f"files[{path!r}] must be text, under a relative path inside the job's directory.")
    return files


def _image(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, ReferenceWord) or is_reference(value):
        return _word(value, "container")
    image = parse_line(value, "container")
    if not re.match(r"~?/|[a-z][a-z0-9+-]*://", image):
        raise InvalidInput(
            f"container={image!r} must be an address, such as docker://python:3.12, "
            "or a path on the cluster that starts with / or ~/."
        )
    return image


def _factors(escalate: Mapping[str, object]) -> Mapping[str, object]:
    check_names(escalate, ("memory", "walltime", "disk"), "escalate key")
    for name, factor in escalate.items():
        if not isinstance(factor, int | float) or not 1 <= factor <= 1000:
            raise InvalidInput(f"escalate[{name!r}]={factor!r} must be a factor from 1 to 1000.")
    return escalate
