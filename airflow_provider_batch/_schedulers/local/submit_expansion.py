"""From a submit file to the expanded commands of each job that it queues."""

from __future__ import annotations

import asyncio
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput, MissingCommand, Outage
from airflow_provider_batch._model.submission import MAX_JOBS_PER_SUBMISSION, Submission
from airflow_provider_batch._schedulers.htcondor import quoting
from airflow_provider_batch._schedulers.htcondor.submit_file import Statement, canonical, statements
from airflow_provider_batch._schedulers.local.launch import python_command, python_environment
from airflow_provider_batch._schedulers.local.settings import LocalSettings
from airflow_provider_batch._transport.process import run_process

SCRATCH_OPTION = "scratch"
ITEMS_FILE = ".batch/items.json"
TIME_LIMIT = 60.0
_KEYWORD = re.compile(r"(if|elif|else|endif|include|use|error|warning)\b", re.IGNORECASE)
_PROOF = "airflow_batch_reached"


@dataclass(frozen=True)
class Expansion:
    """
    :param jobs: each job's commands by canonical name; empty ones are left out
    :param unused: what is defined, but is neither a wanted command nor used as a macro
    :param items: the content of ``ITEMS_FILE``, with which a second expansion makes the same jobs
    :param lines: for messages, the last line of the file that sets each command
    """

    jobs: Sequence[Mapping[str, str]]
    unused: Sequence[str]
    items: bytes
    lines: Mapping[str, int]
    warnings: Sequence[str]


async def expand(
    submission: Submission,
    settings: LocalSettings,
    login: Mapping[str, str],
    *,
    cluster: int,
    wanted: Collection[str],
    expressions: Collection[str],
    items: bytes | None,
) -> Expansion:
    name = submission.source_name
    program = await asyncio.to_thread(_expander, submission)
    env = {**login, **python_environment(), "CONDOR_CONFIG": os.devnull}
    queues, lines = await asyncio.to_thread(_split, submission, settings)
    request = {"queues": queues, "cluster": cluster, "limit": MAX_JOBS_PER_SUBMISSION}
    request |= {"wanted": list(wanted), "expressions": list(expressions), "items": items and json.loads(items)["items"]}
    # A file that was uploaded runs in the job's directory, which does not exist until the job is submitted.
    cwd = submission.cwd if await asyncio.to_thread(os.path.isdir, submission.cwd) else "/"
    argv = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', cwd, *program]
    try:
        done = await run_process(
            argv, stdin=json.dumps(request).encode(), env=env, timeout=TIME_LIMIT, what="htcondor2"
        )
    except MissingCommand:
        raise
    except Outage as error:
        raise InvalidInput(
            f"{name} could not be read: {error}. Look for macros that refer to each other, or a command that hangs."
        ) from None
    if done.returncode:
        raise InvalidInput(f"{name} could not be read: htcondor2 ended with code {done.returncode}. {done.err[-500:]}")
    answer = await asyncio.to_thread(json.loads, done.stdout.splitlines()[-1])
    if "error" in answer:
        raise InvalidInput(f"{name}, line {answer['line']}: {answer['error']}. {done.err[-500:]}".strip())
    if not answer["jobs"]:
        raise InvalidInput(f"{name} queues no job: its count is 0, its list is empty, or its pattern matches nothing.")
    used = " ".join([submission.source or "", *answer["defined"].values()])
    known = {*wanted, _PROOF, "submit_file", *map(canonical, submission.spec.macros), *_macro_names(used)}
    return Expansion(
        jobs=answer["jobs"],
        unused=[re.sub(r"^MY\.", "+", each) for each in answer["defined"] if canonical(each) not in known],
        items=json.dumps({"version": 1, "items": answer["items"]}).encode(),
        lines=lines,
        warnings=[
            f"{name}, line {line}: blank lines among the items are skipped; condor_submit may queue a job for each"
            for line in answer["blank_items"]
        ],
    )


def _expander(submission: Submission) -> list[str]:
    if not (library := find_spec("htcondor2")) or not library.origin:
        raise InvalidInput(
            f"To run {submission.source_name} on this machine, batch_local needs the htcondor package. "
            "Install airflow-provider-batch[htcondor]."
        )
    return python_command("submit_expander", library.origin)


def _split(submission: Submission, settings: LocalSettings) -> tuple[list[dict[str, Any]], dict[str, int]]:
    """A whole file for each ``queue`` statement, since the library stops at the first; and where each name is set."""
    spec = submission.spec
    macros = {name: quoting.text(value, f"macros[{name!r}]") for name, value in spec.macros.items()}
    own_path = {"SUBMIT_FILE": quoting.text(submission.source_name or "", "The file's path")}
    above = [_assignments(own_path | _commands(settings.defaults.options) | macros)]
    queues, lines, open_branches = [], {}, 0
    for number, statement in _numbered(submission):
        if statement.queue_arguments is not None:
            # Inside an if, the proof is defined only when this branch is taken.
            last = f"{_PROOF} = 1\n" + "endif\n" * open_branches + _assignments(_commands(spec.options))
            inline = (
                _without_comments(statement.text)[1:-1] if statement.line.count("(") > statement.line.count(")") else []
            )
            text = "".join([*above, last, statement.text])
            queues.append({"text": text, "proof": _PROOF, "line": number, "inline": inline})
            continue
        above.append(statement.text)
        if statement.name:
            lines[statement.name] = number
            above.append(
                _assignments({name: text for name, text in macros.items() if canonical(name) == statement.name})
            )
        elif keyword := _KEYWORD.match(statement.line):
            open_branches += {"if": 1, "endif": -1}.get(keyword[1].lower(), 0)
        elif statement.line:
            raise InvalidInput(f"{submission.source_name}, line {number}: expected name = value, or queue.")
    if not queues:
        raise InvalidInput(f"{submission.source_name} has no queue statement.")
    return queues, lines


def _numbered(submission: Submission) -> Iterator[tuple[int, Statement]]:
    # The library takes only UTF-8, and comments are where other bytes turn up.
    source = re.sub(r"(?m)^[ \t]*#.*", lambda line: line[0].encode(errors="replace").decode(), submission.source or "")
    if foreign := re.search("[\udc80-\udcff]", source):
        line = source.count("\n", 0, foreign.start()) + 1
        raise InvalidInput(f"{submission.source_name}, line {line}: this is not UTF-8. Save the file as UTF-8 text.")
    number = 1
    for statement in statements(source):
        comments = re.match(r"(?:[ \t]*#.*\n)*", statement.text)
        yield number + (comments[0].count("\n") if comments else 0), statement
        number += statement.text.count("\n")


def _without_comments(text: str) -> list[str]:
    return [line for line in text.removesuffix("\n").split("\n") if not line.lstrip().startswith("#")]


def _commands(options: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: quoting.native("" if value is None else str(value), f"The option {name!r}")
        for name, value in options.items()
        if name != SCRATCH_OPTION
    }


def _assignments(commands: Mapping[str, str]) -> str:
    for name in commands:
        if not quoting.NAME.fullmatch(name) or _KEYWORD.fullmatch(name) or name.lower() == "queue":
            raise InvalidInput(f"{name!r} is not a name that can be set in a submit file.")
    return quoting.as_lines(commands)


def _macro_names(text: str) -> set[str]:
    return {name.lower() for name in re.findall(r"(?:\$\w*\(\s*|\bdefined\s+)([\w.]+)", text)}
