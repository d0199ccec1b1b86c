"""From a spec to a held job."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from datetime import datetime, timezone

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, attempt_of, token_of
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Rendered, Submission
from airflow_provider_batch._supervision import proxy_file, user_file
from airflow_provider_batch._supervision.containers import container_command
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._transport import files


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
    source = source_name = None
    if spec.remote_file:
        source_name = paths.resolve(spec.remote_file, cwd)
        source = await user_file.read_remote(site, source_name, spec.kind)
        cwd = cwd or posixpath.dirname(source_name)
    elif source_name := spec.local_file:
        source = await user_file.read_local(source_name, spec.kind)
    name = spec.name or safe_name(".".join(filter(None, (owner.dag_id, owner.task_id))) or "airflow-batch")
    spec = await with_image_resolved(site, spec)
    runtime = container_command(spec, site.settings)
    submission = Submission(spec, key, name, directory, cwd or directory, source, source_name)
    return replace(submission, container_command=runtime, proxy=await proxy_file.path_of(site))


async def with_image_resolved(site: Site, spec: JobSpec) -> JobSpec:
    if spec.container and spec.container.startswith("~/"):
        return replace(spec, container=(await site.paths()).resolve(spec.container))
    return spec


async def find_submitted(site: Site, rendered: Rendered) -> JobHandle | None:
    """The job that an unanswered submit made, if we can tell that it is whole. It is still held."""
    submission = rendered.submission
    if not submission.spec.kind.is_wrapped:  # only the reply would have told how many jobs the file queues
        return None
    for found in await site.scheduler.find(submission.key):
        if len(found.members) == len(rendered.indexes or [0]):
            is_array = rendered.indexes is not None
            return replace(
                found, directory=submission.directory, wrapped=True, array=is_array, user_hold=rendered.user_hold
            )
    return None
