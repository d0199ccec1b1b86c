"""The Python environment that a function's ``requirements`` ask for. ``_runtime/environment_builder.py`` builds it."""

from __future__ import annotations

import asyncio
import json
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._runtime import environment_builder as builder
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.python.requirements import lines_of
from airflow_provider_batch._staging.wrapper import runtime_file
from airflow_provider_batch._transport import files

DIRECTORY = "environments"
VARIABLE = "BATCH_ENVIRONMENT"
SILENT_SECONDS = 120.0  # after which a builder counts as killed
LONGEST_SECONDS = 4 * 3600.0
_WORDS_BYTES = 6000
_UNUSABLE = 3
_WAYS_ROUND = (
    'put the wheels in a directory there and add "--no-index" and "--find-links DIRECTORY" to requirements; '
    "or, in place of requirements, use python= with an interpreter that has the packages, or container with an image"
)
# Arguments: the user's `python`. It is only asked where it is, since a wrapper may pass on no stdin, or wait for the
# build. Python 2 can answer too.
_RUN_BUILDER = rf"""
found=$("$@" -c 'import sys
if sys.version_info < (3, 9): sys.exit("it is Python %d.%d, and 3.9 or later is needed" % sys.version_info[:2])
sys.stdout.write("batch-python:%s\n%s" % (sys.executable, sys.version))' </dev/null) || exit {_UNUSABLE}
found=${{found##*batch-python:}}; python=${{found%%$'\n'*}}
[ -x "$python" ] || {{ echo "it names no interpreter that can be started by itself" >&2; exit {_UNUSABLE}; }}
exec "$python" -I - "${{found#*$'\n'}}"
"""


class BeingBuilt(Exception):
    """Nothing is wrong. Call ``wait_for_build`` and ``check_build``, and then ask again."""

    def __init__(self, build: str) -> None:
        super().__init__(f"The environment is being built in {build}")
        self.build = build


class BuildFailed(BatchError):
    """A later try builds again."""


def spec_fields(
    requirements: object, python: str | Sequence[str] | None, dag_folder: str | os.PathLike[str] | None
) -> dict[str, Any]:
    """Arguments for ``JobSpec``, or none if nothing is required. A file's path starts from ``dag_folder``."""
    if requirements is None or not (lines := lines_of(requirements, Path(dag_folder or "."))):
        return {}
    argv = [python] if isinstance(python, str | os.PathLike) else ["python3"] if python is None else python
    if not isinstance(argv, Sequence) or not argv or not argv[0]:
        raise InvalidInput("python must name the interpreter on the cluster, such as 'python3'.")
    return {"requirements": lines, "python": list(argv)}


async def with_environment(site: Site, spec: JobSpec, log: Log) -> JobSpec:
    """The spec with its finished environment. Without one, see that a build is under way, and raise ``BeingBuilt``."""
    if not spec.requirements:
        return spec
    _check_is_possible(site, spec)
    answer = await _find_or_start(site, spec)
    if "replaces" in answer:
        log.warning("%s, so the environment is built again", answer["replaces"])
    if answer["state"] != builder.READY:
        raise BeingBuilt(answer["build"])
    environment = f"{answer['build']}/{builder.VENV}"
    log.info("The environment is %s", environment)
    return replace(spec, task_env={**spec.task_env, VARIABLE: environment})


def _check_is_possible(site: Site, spec: JobSpec) -> None:
    if spec.container:
        raise InvalidInput(
            "requirements cannot be used with container: an environment needs the submit host's Python, which the "
            "image lacks. Install the packages in the image, or leave container out."
        )
    if not site.scheduler.shares_files:
        raise InvalidInput(
            f"requirements needs a work_dir that the nodes see, and connection {site.settings.conn_id!r} transfers "
            "its files. Use container, or python= with an interpreter on the nodes that has the packages."
        )


async def _find_or_start(site: Site, spec: JobSpec) -> dict[str, str]:
    paths, host = await site.paths(), site.transport.host
    program, *arguments = spec.python or ["python3"]
    request = {
        "root": f"{paths.work_dir}/{DIRECTORY}",
        "requirements": list(spec.requirements),
        "silent_seconds": SILENT_SECONDS,
        "longest_seconds": LONGEST_SECONDS,
    }
    ran = await site.transport.run(
        files.script_argv(_RUN_BUILDER, paths.resolve(program) if program.startswith("~/") else program, *arguments),
        stdin=runtime_file("environment_builder.py") + f"\nmain({request!a})\n".encode(),
    )
    if ran.returncode == _UNUSABLE:
        raise InvalidInput(
            f"The requirements cannot be installed with python={program!r} on {host}: {ran.err[-500:]}. "
            "The connection's login_setup can load a module for it; the task's setup runs only on the nodes."
        )
    if ran.returncode:
        raise files.failure(f"Could not look for the environment in {request['root']} on {host}", ran)
    answer: dict[str, str] = json.loads(ran.out.splitlines()[-1])
    if "refusal" in answer:
        raise InvalidInput(f"The requirements cannot be installed on {host}: {answer['refusal']}.")
    return answer


async def wait_for_build(site: Site, build: str, log: Log) -> None:
    """Until it has ended, or its builder has fallen silent. ``with_environment`` then decides which."""
    heartbeat, heard_at = None, time.monotonic()
    while time.monotonic() - heard_at < SILENT_SECONDS:
        interval = site.settings.poll_interval
        await asyncio.sleep(interval - time.monotonic() % interval)  # all who wait wake together, and share the read
        [latest] = await site.retry_outages(lambda: site.read([files.Slice(f"{build}/{builder.BUILDING}", 0, 32)]), log)
        if latest is None:
            return
        if latest != heartbeat:
            heartbeat, heard_at = latest, time.monotonic()


async def check_build(site: Site, build: str) -> None:
    """Raise if the build that we have waited for has failed."""
    path, host = f"{build}/{builder.LOG}", site.transport.host
    failed, end = await site.read(
        [files.Slice(f"{build}/{builder.FAILED}"), files.Slice(path, -_WORDS_BYTES, _WORDS_BYTES)]
    )
    if failed is None:
        return
    words = end.data.decode(errors="replace") if end else ""
    whole_lines = words.partition("\n")[2] if end and end.size > _WORDS_BYTES else words
    shown = builder.LOGIN_IN_ADDRESS.sub(r"\1***@\3", whole_lines).strip()
    raise BuildFailed(
        f"The requirements could not be installed on {host}. The end of {path}:\n"
        f"{shown or '(it is empty; the disk may be full)'}\n"
        f"If {host} reaches no package index, {_WAYS_ROUND}."
    )
