"""
Carries a task's secrets to the other processes that speak for its jobs.

Airflow masks a secret only in the process that fetched it. The triggerer, which copies the job's output, never did.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from airflow_provider_batch._airflow import compat
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.secrets import Secrets, written_forms
from airflow_provider_batch._model.stored import check_version, decode
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Slice


def secrets_in(*given: object) -> tuple[str, ...]:
    """Those that Airflow masks in this process, and that occur in the JSON values ``given``."""
    known = compat.masked_secrets()
    text = json.dumps(given) if known else ""
    return tuple(sorted(each for each in known if any(json.dumps(form)[1:-1] in text for form in written_forms(each))))


@dataclass(frozen=True)
class _Stored:
    version: int
    secrets: tuple[str, ...]


async def leave(site: Site, handle: JobHandle, secrets: Secrets) -> str:
    """Write them where the job's own files have them already, and return the path."""
    path = f"{handle.directory}/{job_directory.SECRETS}"
    await site.write({path: json.dumps(asdict(_Stored(job_directory.VERSION, secrets.values))).encode()})
    return path


async def recall(site: Site, handle: JobHandle, path: str) -> Secrets | None:
    """None if the file is not visible yet, or the job has deleted or damaged it."""
    await site.check_reaches(handle)
    [content] = await site.read([Slice(path, 0, job_directory.MAX_BYTES)])
    try:
        stored = decode(_Stored, json.loads(content.data if content else b""))
    except ValueError:
        return None
    check_version(asdict(stored), job_directory.VERSION, "a job directory")
    return Secrets(stored.secrets)
