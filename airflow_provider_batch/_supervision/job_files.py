"""The files that make up a new job directory."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from functools import cache
from importlib import resources

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.codec import encode
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.spec import JobSpec, Kind
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._supervision import containers


def job_files(rendered: Rendered, owner: Owner) -> dict[str, bytes | None]:
    """By path relative to the job's directory; None is a directory."""
    submission = rendered.submission
    spec = submission.spec
    description = {"version": job_directory.VERSION, "key": submission.key, "owner": encode(owner)}
    files: dict[str, bytes | None] = {
        **{path: to_bytes(text) for path, text in spec.files.items()},
        job_directory.DESCRIPTION: json.dumps({**description, "spec": spec.to_json()}).encode(),
        job_directory.SUBMITTED: to_bytes(rendered.text),
        **dict.fromkeys(map(str, rendered.indexes or ())),
    }
    if spec.kind.is_wrapped:
        is_in_own_directory = submission.cwd == submission.directory and spec.kind is Kind.COMMAND
        cwd = rendered.cwd or (None if is_in_own_directory else submission.cwd)
        files |= payload_files(spec, cwd, submission.container_command)
        files[job_directory.WRAPPER] = runtime_file("run.sh")
    if spec.kind is Kind.SCRIPT or spec.local_submit_file:
        files[job_directory.SCRIPT] = to_bytes(submission.source or "")
    return {**files, **rendered.files}


def payload_files(spec: JobSpec, cwd: str | None, container_command: str | None = None) -> Mapping[str, bytes]:
    """What the wrapper runs. Variables have a file of their own, so that the command can be shown without them."""
    lines = [f"cd -- {shlex.quote(cwd)} || exit 125"] if cwd else []
    lines += [containers.BEFORE_VARIABLES] if container_command else []
    files = {}
    if spec.env:
        exports = [f"export {name}={shlex.quote(value)}\n" for name, value in spec.env.items()]
        files[job_directory.VARIABLES] = to_bytes("".join(exports))
        lines.append('. "${0%/*}/env.sh" || exit 125')
    if spec.setup:
        # eval keeps a stray quote or here-document in the set-up from swallowing the command.
        lines.append(f"eval {shlex.quote(str(spec.setup))}")
        lines.append('case $? in 0) ;; *) set -- $?; echo "setup failed with exit code $1" >&2; exit "$1" ;; esac')
    if spec.kind is Kind.SCRIPT:
        lines.append(f'exec "${{0%/*}}/script" {shlex.join(spec.args)}')
    else:
        lines.append(spec.command if isinstance(spec.command, str) else f"exec -- {shlex.join(spec.command or ())}")
    if container_command:
        files[containers.INSIDE] = to_bytes(containers.inside(lines.pop()))
        lines.append(containers.entering(spec, container_command))
    return {**files, job_directory.COMMAND: to_bytes("\n".join(lines) + "\n")}


@cache
def runtime_file(name: str) -> bytes:
    return resources.files("airflow_provider_batch._runtime").joinpath(name).read_bytes()
