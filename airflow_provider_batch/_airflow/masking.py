"""
Carries a task's secrets to the other processes that speak for its jobs.

Airflow masks a secret only in the process that fetched it. The triggerer, which copies the job's output, never did.
"""

from __future__ import annotations

import json
import re

from airflow.sdk._shared.secrets_masker import _secrets_masker

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.codec import check_version
from airflow_provider_batch._model.secrets import Secrets, written_forms
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._supervision.watch_notes import MAX_BYTES
from airflow_provider_batch._transport.files import Slice


def secrets_in(*given: object) -> tuple[str, ...]:
    """Those that Airflow masks in this process, and that occur in the JSON values ``given``."""
    known = [re.sub(r"\\(.)", r"\1", pattern, flags=re.DOTALL) for pattern in _secrets_masker().patterns]
    text = json.dumps(given) if known else ""
    return tuple(sorted(each for each in known if any(json.dumps(form)[1:-1] in text for form in written_forms(each))))


async def leave(site: Site, directory: str, secrets: tuple[str, ...]) -> str:
    """Write them where the job's own files have them already, and return the path."""
    path = f"{directory}/{job_directory.SECRETS}"
    await site.write({path: json.dumps({"version": job_directory.VERSION, "secrets": secrets}).encode()})
    return path


async def recall(site: Site, path: str) -> Secrets:
    [content] = await site.read([Slice(path, 0, MAX_BYTES)])
    try:
        stored = json.loads(content.data if content else b"")
    except ValueError:  # a job may empty its own directory, and must still be followed to its end
        return Secrets()
    check_version(stored, job_directory.VERSION, "a job directory")
    return Secrets(stored["secrets"])
