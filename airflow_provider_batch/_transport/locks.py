"""Locks that all of this user's processes on this machine share, and that die with their holder."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import random
import stat
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from airflow_provider_batch._model.errors import InvalidInput, Outage


def runtime_directory() -> Path:
    """Private, and the same for every process. TMPDIR differs between them, and can be too long for a socket."""
    path = Path(f"/tmp/airflow-batch-{os.getuid()}")
    path.mkdir(mode=0o700, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise InvalidInput(f"{path} must be a directory that only this user can use. Remove it, and it is made anew.")
    return path


@contextlib.asynccontextmanager
async def one_of(paths: Sequence[Path], *, timeout: float, what: str) -> AsyncIterator[None]:
    """Hold whichever of these lock files comes free first."""
    deadline = time.monotonic() + timeout
    while (descriptor := next((held for held in map(_try_lock, paths) if held is not None), None)) is None:
        if time.monotonic() > deadline:
            raise Outage(f"Waited {timeout:g} s in vain for {what}")
        await asyncio.sleep(random.uniform(0.01, 0.05))
    try:
        yield
    finally:
        os.close(descriptor)


def _try_lock(path: Path) -> int | None:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
