"""``airflow batch run``."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from airflow_provider_batch._admin import foreground
from airflow_provider_batch._airflow.connections import load_settings, run_on_site, settings_of
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._schedulers.htcondor.submit_file import statements
from airflow_provider_batch._staging import user_file
from airflow_provider_batch._staging.job_files import safe_name
from airflow_provider_batch.cli._terminal import Commentary, command, note

_RUNS = {"slurm": "script", "htcondor": "submit-file"}


@command
def run(args: Namespace) -> bool:
    settings = load_settings(args.conn_id)
    spec = _spec(args, settings)
    if args.dry_run:
        rendered = asyncio.run(foreground.rehearse(settings, spec))
        for warning in rendered.warnings:
            note(warning)
        sys.stdout.buffer.write(to_bytes(rendered.text))
        sys.stdout.buffer.flush()
        return True
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        outcome = run_on_site(args.conn_id, lambda site: foreground.run(site, spec, _Transcript(), settings_of))
    finally:
        signal.signal(signal.SIGTERM, previous)
    print(f"\n{outcome.message}")
    return outcome.verdict is Verdict.SUCCESS


class _Transcript(Commentary):
    """The jobs' output and progress are what this command is for, so they go to stdout."""

    def info(self, message: str, /, *args: Any) -> None:
        print(message % args, flush=True)


def _spec(args: Namespace, settings: Settings) -> JobSpec:
    path = os.path.abspath(args.file)
    if not os.path.isfile(path):
        raise InvalidInput(f"{args.file} is not a file on this machine.")
    with open(path, "rb") as file:
        source = user_file.clean(file.read(user_file.MAX_FILE_BYTES + 1), path)
    kind = args.kind or kind_of(source, args.file)
    if _RUNS.get(settings.conn_type, kind) != kind:
        what = "an sbatch script" if kind == "script" else "a submit file"
        raise InvalidInput(f"{args.file} is {what}, and connection {settings.conn_id!r} has type {settings.conn_type}.")
    if args.scratch is not None and (kind, settings.conn_type) != ("submit-file", "batch_local"):
        raise InvalidInput("--scratch is only for a submit file on a batch_local connection.")
    name = safe_name(os.path.basename(path))
    cwd = args.cwd if settings.host else os.path.abspath(args.cwd or ".")
    if kind == "script":
        return JobSpec(local_script=path, args=args.words, cwd=cwd, name=name)
    options = {} if args.scratch is None else {"scratch": os.path.abspath(args.scratch)}
    return JobSpec(local_submit_file=path, macros=_macros(args.words), cwd=cwd, name=name, options=options)


def kind_of(source: str, name: str) -> str:
    if re.match(r"#!(?!.*\bcondor_submit\b)", source):
        return "script"
    has_directives = bool(re.search(r"^#SBATCH\s", source, re.MULTILINE))
    if has_directives == any(each.queue_arguments is not None for each in statements(source)):
        raise InvalidInput(
            f"Cannot tell what {name} is: a script starts with #!, and a submit file has a queue statement and "
            "no #SBATCH. Say which with --kind."
        )
    return "script" if has_directives else "submit-file"


def _macros(words: Sequence[str]) -> dict[str, str]:
    if odd := [word for word in words if "=" not in word]:
        raise InvalidInput(f"A submit file takes macros as name=value, not {odd[0]!r}.")
    return {name.strip(): value.strip() for name, _, value in (word.partition("=") for word in words)}
