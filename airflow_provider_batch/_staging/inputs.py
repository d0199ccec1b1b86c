"""Copying a job's ``inputs`` from the worker to the submit host, as one tar stream."""

from __future__ import annotations

import asyncio
import glob
import hashlib
import os
import posixpath
import stat
import tarfile
import time
from collections.abc import Iterator, Mapping

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput, SubmitRefused
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.staged_paths import check_free, has_wildcard, name_of_match, outermost
from airflow_provider_batch._model.text import local_path
from airflow_provider_batch._model.units import format_size
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.streaming import CHUNK_BYTES

MAX_INPUT_FILES = 100_000
_SECONDS_TO_SHARE = 1800
_SENT = ".batch/inputs_sent"
# tar takes an archive that breaks off between two files for a whole one, so the last file says that it is.
_RECEIVE = f"""
mkdir -p -- "$1" && cd -- "$1" && rm -f {_SENT}.new &&
tar -x -m --no-same-owner --no-same-permissions -f - && mv {_SENT}.new {_SENT}
"""
# Some file systems have no hard links between directories.
_SHARE = 'cp -Rl -- "$1" "$2" 2>/dev/null || { rm -rf -- "$2" && cp -R -- "$1" "$2"; }'


async def send_inputs(
    site: Site, spec: JobSpec, directory: str, log: Log | None, *, shared: bool, again: bool = False
) -> None:
    """
    Unless ``again``, it does nothing if ``directory`` has been sent them all.

    :param shared: they are for many jobs, so they are kept apart and read-only, and the wrapper links to them
    """
    if not spec.inputs or (not again and (await site.read([files.Slice(f"{directory}/{_SENT}")]))[0]):
        return
    sources = await asyncio.to_thread(find_inputs, spec)
    sizes: list[int] = []
    archive = _archive(sources, sizes, shared=shared)
    answer = await site.transport.stream(files.script_argv(_RECEIVE, directory), source=archive)
    if answer.returncode:
        failure = files.failure(f"Could not copy the inputs to {directory} on {site.transport.host}", answer)
        raise SubmitRefused(str(failure), permanent=False)
    if log:
        log.info("Copied the inputs to %s (files: %d, %s)", directory, len(sizes), format_size(sum(sizes)))


async def share_inputs(site: Site, spec: JobSpec, holder: str, directory: str) -> None:
    """Give a submission's directory the shared inputs that were sent to ``holder``."""
    if spec.inputs:
        paths = (f"{each}/{job_directory.SHARED_INPUTS}" for each in (holder, directory))
        answer = await files.shell(site.transport, _SHARE, *paths, timeout=_SECONDS_TO_SHARE)
        if answer.returncode:
            failure = files.failure(f"Could not copy the inputs to {directory}", answer)
            raise SubmitRefused(str(failure), permanent=False)


def find_inputs(spec: JobSpec) -> dict[str, str]:
    """Every file and directory to send: its path on the worker, by its path in the job's directory."""
    sources: dict[str, str] = {}
    for given, target in spec.inputs.items():
        try:
            for path, name in _matches(given, local_path(target), local_path(spec.worker_dir or "")):
                _add(sources, path, posixpath.normpath(name), ())
        except OSError as error:
            raise _unreadable(error.filename, error) from None
    for name, path in sources.items():
        if name in spec.files:
            raise InvalidInput(f"The input {path} and an entry of files would both be {name!r}.")
    return sources


def contents_of_inputs(spec: JobSpec) -> dict[str, str]:
    """A digest of each file, with whether it can be run, by a name for the log."""
    digests = {}
    for name, path in find_inputs(spec).items():
        digest = hashlib.sha256()
        try:
            for chunk in () if os.path.isdir(path) else _chunks(path):
                digest.update(chunk)
            digests[f"the input {name}"] = f"{os.stat(path).st_mode & 0o170100:o} {digest.hexdigest()}"
        except OSError as error:
            raise _unreadable(path, error) from None
    return digests


def _chunks(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")


def _matches(given: str, target: str, base: str) -> Iterator[tuple[str, str]]:
    pattern = os.path.expanduser(local_path(given)).rstrip("/") or "/"
    path = os.path.join(base, pattern)
    if os.path.lexists(path) or not has_wildcard(pattern):
        yield path, target + os.path.basename(os.path.abspath(path)) if target.endswith("/") else target
        return
    matches = outermost(glob.iglob(pattern, root_dir=base, recursive=True))
    if not matches:
        raise InvalidInput(f"The input {path} matches nothing on the worker.")
    for match in matches:
        yield os.path.join(base, match), posixpath.join(target, name_of_match(pattern, match))


def _add(sources: dict[str, str], path: str, name: str, above: tuple[tuple[int, int], ...]) -> None:
    """Links are followed, since what they point to is not on the cluster."""
    found = os.stat(path)
    is_directory = stat.S_ISDIR(found.st_mode)
    check_free(name, f"The input {path}")
    if not is_directory and not stat.S_ISREG(found.st_mode):
        raise InvalidInput(f"The input {path} is neither a file nor a directory.")
    if (identity := (found.st_dev, found.st_ino)) in above:
        raise InvalidInput(f"The input {path} is a link to a directory that holds it.")
    other = sources.setdefault(name, path)
    if not os.path.samefile(other, path) and not (is_directory and os.path.isdir(other)):
        raise InvalidInput(f"The inputs {other} and {path} would both be {name!r} in the job's directory.")
    if len(sources) > MAX_INPUT_FILES:
        raise InvalidInput(f"inputs has more than the limit of {MAX_INPUT_FILES} files. Pack them in an archive.")
    for child in sorted(os.listdir(path)) if is_directory else ():
        _add(sources, os.path.join(path, child), posixpath.normpath(f"{name}/{child}"), (*above, identity))


def _archive(sources: Mapping[str, str], sizes: list[int], *, shared: bool) -> Iterator[bytes]:
    """``tarfile`` only pushes whole files, and the transport pulls chunks. Each file's size is added to ``sizes``."""
    for name, path in sources.items():
        entry = tarfile.TarInfo(f"{job_directory.SHARED_INPUTS}/{name}" if shared else name)
        entry.mtime = int(time.time())
        if os.path.isdir(path):
            entry.type, entry.mode = tarfile.DIRTYPE, 0o777
            yield entry.tobuf(tarfile.GNU_FORMAT)
            continue
        try:
            yield from _file(entry, path, mask=0o555 if shared else 0o777)
        except OSError as error:
            raise _unreadable(path, error) from None
        sizes.append(entry.size)
    yield tarfile.TarInfo(f"{_SENT}.new").tobuf(tarfile.GNU_FORMAT) + bytes(2 * tarfile.BLOCKSIZE)


def _file(entry: tarfile.TarInfo, path: str, mask: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        before = os.fstat(file.fileno())
        entry.size, entry.mode = before.st_size, (before.st_mode | 0o400) & mask
        yield entry.tobuf(tarfile.GNU_FORMAT)
        while chunk := file.read(min(CHUNK_BYTES, entry.size - file.tell())):
            yield chunk
        after = os.fstat(file.fileno())
        if file.tell() != entry.size or (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            raise SubmitRefused(f"The input {path} changed while it was being copied.", permanent=False)
        yield bytes(-entry.size % tarfile.BLOCKSIZE)


def _unreadable(path: str, error: OSError) -> InvalidInput:
    return InvalidInput(f"The input {path} cannot be read on the worker: {error.strerror}.")
