"""A new job directory: its place, the submission that it stands for, and its files."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput, TooNew, Unreadable
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, attempt_of, token_of
from airflow_provider_batch._model.secrets import Secrets
from airflow_provider_batch._model.spec import JobSpec, Kind
from airflow_provider_batch._model.stored import check_version, decode, encode, reading
from airflow_provider_batch._model.submission import Rendered, Submission
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._site import proxy_file
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import containers, user_file
from airflow_provider_batch._staging.containers import container_command
from airflow_provider_batch._staging.words import exports, shell_words
from airflow_provider_batch._staging.wrapper import wrapper_files
from airflow_provider_batch._transport import files


def job_files(rendered: Rendered, owner: Owner, *, is_node: bool = False) -> dict[str, bytes | None]:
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
    # The jobs of an array would overwrite each other's products in a directory that they share.
    stands_alone = rendered.indexes is None and not is_node
    ran_in = rendered.cwd or submission.cwd if spec.produces and stands_alone else None
    ran_in = None if ran_in == submission.directory else ran_in
    if spec.kind.is_wrapped:
        is_in_own_directory = submission.cwd == submission.directory and spec.kind is Kind.COMMAND
        cwd = rendered.cwd or (None if is_in_own_directory else submission.cwd)
        files |= _payload_files(rendered, cwd)
        files |= wrapper_files(rendered, ran_in)
    if ran_in:
        files[job_directory.RAN_IN] = to_bytes(ran_in)
    if spec.kind is Kind.SCRIPT or spec.local_submit_file:
        files[job_directory.SCRIPT] = to_bytes(submission.source or "")
    return {**files, **rendered.files}


def _variable_files(rendered: Rendered) -> dict[str, bytes]:
    spec, lines, files = rendered.submission.spec, [], {}
    variables = {**spec.task_env, **spec.env}
    if rendered.carries:
        scratch = "${0%/*/*/*}" if rendered.indexes is None else "${0%/*/*}"
        lines.append(f'export BATCH_CARRIED="{scratch}/{job_directory.CARRIED}"')
    else:  # all jobs of an array can read the same list
        for name in [name for name, value in variables.items() if isinstance(value, tuple)]:
            files[f".batch/list.{name}"] = to_bytes("".join(f"{path}\0" for path in variables.pop(name)))
            lines.append(f'export {name}="${{0%/*}}/list.{name}"')
    lines += exports(variables)
    return files | ({job_directory.VARIABLES: to_bytes("\n".join(lines) + "\n")} if lines else {})


def _payload_files(rendered: Rendered, cwd: str | None) -> Mapping[str, bytes]:
    """What the wrapper runs. Variables have a file of their own, so that the command can be shown without them."""
    submission = rendered.submission
    spec, container_command = submission.spec, submission.container_command
    # The user's shell text gets the profile's functions and BASH_ENV. Where there is none, they would count twice.
    is_all_ours = not (spec.setup or container_command or isinstance(spec.command, str))
    lines = ["#!/bin/bash -p"] if is_all_ours else []
    lines += [f"builtin cd -- {shlex.quote(cwd)} || exit 125"] if cwd else []
    lines += [containers.BEFORE_VARIABLES] if container_command else []
    if files := _variable_files(rendered):
        lines.append('. "${0%/*}/env.sh" || exit 125')
    if rendered.carries and rendered.indexes is not None:
        lines.append('/bin/cp -Rlf -- "$BATCH_CARRIED.${BATCH_DIR##*/}/." "$BATCH_CARRIED" || exit 125')
    if spec.setup:
        # eval keeps a stray quote or here-document in the set-up from swallowing the command.
        lines.append(f"eval {shlex.quote(str(spec.setup))}")
        lines.append('case $? in 0) ;; *) set -- $?; echo "setup failed with exit code $1" >&2; exit "$1" ;; esac')
    if spec.kind is Kind.SCRIPT:
        lines.append(_starting_script(submission.source or "", spec.args))
    else:
        lines.append(spec.command if isinstance(spec.command, str) else f"exec -- {shell_words(spec.command or ())}")
    if container_command:
        files[containers.INSIDE] = to_bytes(containers.inside(lines.pop()))
        lines.append(containers.entering(spec, container_command, () if rendered.carries else submission.referred))
    return {**files, job_directory.COMMAND: to_bytes("\n".join(lines) + "\n")}


def _starting_script(source: str, args: Sequence[str]) -> str:
    """On a file system that is mounted noexec, we do with the first line what the kernel would."""
    interpreter = source.partition("\n")[0].removeprefix("#!").strip().split(maxsplit=1)
    script = '"${0%/*}/script"'
    call = f"{script} {shell_words(args)}"
    return f"[ -x {script} ] || exec {shlex.join(interpreter)} {call}; exec {call}"


async def new_directory(site: Site, owner: Owner, key: str) -> str:
    """``WORK_DIR/jobs/DAG/RUN/TASK/ATTEMPT-TOKEN``. The token makes it unique; the rest helps people find it."""
    task = f"{owner.task_id}.{owner.map_index}" if owner.map_index >= 0 else owner.task_id
    names = (owner.dag_id, owner.run_id or f"{datetime.now(timezone.utc):%Y-%m-%d}", task)
    return "/".join(
        [(await site.paths()).work_dir, "jobs", *map(safe_name, names), f"{attempt_of(key)}-{token_of(key)}"]
    )


def safe_name(name: str) -> str:
    """A file or job name that means nothing special to any shell or scheduler."""
    return re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", name)[:80] or "_"


async def describe_submission(site: Site, spec: JobSpec, owner: Owner, key: str, directory: str) -> Submission:
    """Resolve the spec's paths on the submit host, and read the user's file."""
    paths = await site.paths()
    cwd = paths.resolve(spec.cwd) if spec.cwd else None
    if cwd and (await files.shell(site.transport, '[ -d "$1" ]', cwd)).returncode:
        raise InvalidInput(
            f"cwd {cwd} is not a directory on {site.transport.host}. For one that only the nodes have, cd in setup."
        )
    source_name, source = await user_file.read(site, spec) or (None, None)
    if spec.remote_file and source_name:
        cwd = cwd or posixpath.dirname(source_name)
    name = spec.name or safe_name(".".join(filter(None, (owner.dag_id, owner.task_id))) or "airflow-batch")
    spec = replace(await with_image_resolved(site, spec), options=site.scheduler.options_of(spec))
    runtime = container_command(spec, site.scheduler)
    submission = Submission(spec, key, name, directory, cwd or directory, source, source_name, umask=paths.umask)
    return replace(submission, container_command=runtime, proxy=await proxy_file.path_of(site))


async def with_image_resolved(site: Site, spec: JobSpec) -> JobSpec:
    if spec.container and spec.container.startswith("~/"):
        return replace(spec, container=(await site.paths()).resolve(spec.container))
    return spec


async def stored_spec(site: Site, handle: JobHandle) -> JobSpec | None:
    if handle.directory is None:
        return None
    [content] = await site.read(
        [files.Slice(f"{handle.directory}/{job_directory.DESCRIPTION}", 0, job_directory.MAX_BYTES)]
    )
    if content is None:
        return None
    with reading(f"{handle.directory}/{job_directory.DESCRIPTION}"):
        check_version(description := json.loads(content.data), job_directory.VERSION, "a job directory")
        return JobSpec(**description["spec"])


def secrets_file(secrets: Secrets) -> bytes:
    """For the triggerer, which copies the job's output but never fetched them. The job's own files have them too."""
    return json.dumps({"version": job_directory.VERSION, "secrets": secrets.values}).encode()


async def stored_secrets(site: Site, path: str) -> Secrets | None:
    """None if the file is not visible yet, or the job has deleted or damaged it."""
    [content] = await site.read([files.Slice(path, 0, job_directory.MAX_BYTES)])
    try:
        with reading(path):
            check_version(
                stored := json.loads(content.data if content else b""), job_directory.VERSION, "a job directory"
            )
            return Secrets(decode(tuple[str, ...], stored["secrets"]))
    except TooNew:
        raise
    except Unreadable:
        return None
