"""The way to one connection's scheduler and files."""

from __future__ import annotations

import contextlib
import posixpath
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from airflow_provider_batch import _schedulers, _transport
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput, Outage, Unreadable
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._site.batcher import Batcher
from airflow_provider_batch._site.log import Log, OutageNotice
from airflow_provider_batch._site.metrics import Metrics
from airflow_provider_batch._site.retry import SharedBackoff, keep_trying
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.base import forget_logins
from airflow_provider_batch._transport.work_dir import expand_work_dir

Answer = TypeVar("Answer")
Request = TypeVar("Request")
Serve = Callable[[Any, list[Request]], Awaitable[Sequence[Answer]]]
SettingsSource = Callable[[], Awaitable[Settings]]

_KEY_WITHIN_BYTES = 4096  # a job's description begins with its version and its key
# Arguments: work_dir, and the name for a new marker. With no name, nothing is made.
_OPEN_WORK_DIR = r"""
umask
case $1 in "~" | "~/"*) set -- "$HOME${1#"~"}" "$2" ;; "~"*) echo "only ~/ is understood" >&2; exit 1 ;; esac
if [ -z "$2" ]; then printf '%s\n' "$HOME" "${1%/}" ""; exit; fi
{ [ -d "$1" ] || mkdir -p -- "$1"; } && cd -- "$1" || exit
[ -w . ] || { echo "it is not writable" >&2; exit 1; }
for marker in marker-*; do break; done
[ -e "$marker" ] || { marker=marker-$2; : >"$marker"; } || exit
printf '%s\n' "$HOME" "$PWD" "$marker"
"""


@dataclass(frozen=True)
class Paths:
    """Absolute, on the submit host. ``umask`` is that of the account's login, in octal."""

    home: str
    work_dir: str
    marker: str
    umask: str

    def resolve(self, path: str, base: str | None = None) -> str:
        if path == "~" or path.startswith("~/"):
            path = self.home + path[1:]
        return posixpath.join(base or self.home, path)


class Access:
    """Scheduler and files of a connection. Reads and writes that happen together share a round trip."""

    def __init__(self, settings: Settings, source: SettingsSource | None = None, *, create: bool = True) -> None:
        self._source, self._create = source, create
        self._use(settings)
        self.was_edited = False
        self.metrics = Metrics(settings)
        self._backoff = SharedBackoff()
        self._batchers: dict[object, Batcher[Any, Any]] = {}
        self._reloads: Batcher[None, None] = Batcher(self._reload)
        self._writes: Batcher[tuple[str, bytes], None] = Batcher(self._write)
        self.read: Batcher[files.Slice, files.Content | None] = Batcher(lambda each: files.read(self.transport, each))

    def _use(self, settings: Settings) -> None:
        transport = _transport.connect(settings)
        self.scheduler = _schedulers.connect(settings, transport)
        self.transport, self.settings = transport, settings
        self._paths: Paths | None = None
        self._seen: set[str] = set()

    async def reload(self) -> None:
        """Take up edits to the connection, such as a new password, while jobs wait."""
        await self._reloads([None])

    async def _reload(self, requests: list[None]) -> list[None]:
        if self._source and (settings := await self._source()) != self.settings:
            outdated = self.scheduler
            self._use(settings)
            self.was_edited = True
            await outdated.close()
        return requests

    async def paths(self) -> Paths:
        """Make ``work_dir`` if it is missing, unless ``create`` was False."""
        if self._paths is None:
            name = secrets.token_hex(8) if self._create else ""
            forget_logins()  # whoever is about to submit gets the profile as it is now
            given = await expand_work_dir(self.transport, self.settings)
            answer = await files.shell(self.transport, _OPEN_WORK_DIR, given, name)
            if answer.returncode:
                raise InvalidInput(
                    f"Connection {self.settings.conn_id!r}: work_dir {self.settings.work_dir} cannot be used "
                    f"on {self.transport.host}: {answer.err}"
                )
            umask, home, work_dir, marker = to_text(answer.stdout).splitlines()
            self._paths = Paths(home, work_dir, f"{work_dir}/{marker}", umask)
        return self._paths

    def check_type(self, handle: JobHandle) -> None:
        if handle.scheduler != self.settings.conn_type:
            raise InvalidInput(
                f"Job {handle.job_id} is a {handle.scheduler} job, but connection {self.settings.conn_id!r} "
                f"is of type {self.settings.conn_type}."
            )

    async def check_reaches(self, handle: JobHandle) -> None:
        """Refuse a handle whose files we would look for in the wrong place."""
        self.check_type(handle)
        if handle.marker and not await self.sees(handle):
            raise Unreadable(
                f"Job {handle.job_id} was submitted with another work_dir than the one on {self.transport.host}, or "
                f"its files were deleted: neither {handle.marker} nor {handle.directory} is there. "
                "Workers, triggerer and submit host must share one work_dir."
            )

    async def sees(self, handle: JobHandle) -> bool:
        """A purge of old files may take the marker, so the job's own description is proof too."""
        proof = handle.marker or handle.directory
        if proof is None or proof in self._seen:
            return True
        if handle.marker is None or (await self.read([files.Slice(handle.marker)]))[0] is None:
            proof = str(handle.directory)
            [description] = await self.read([files.Slice(f"{proof}/{job_directory.DESCRIPTION}", 0, _KEY_WITHIN_BYTES)])
            if description is None or str(handle.key).encode() not in description.data:
                return False
        self._seen.add(proof)
        return True

    async def together(self, serve: Serve[Request, Answer], requests: Sequence[Request]) -> list[Answer]:
        """All who ask ``serve`` for something at about the same time share one call of it."""
        if serve not in self._batchers:
            self._batchers[serve] = Batcher(partial(serve, self))
        return await self._batchers[serve](requests)

    async def write(self, contents: Mapping[str, bytes]) -> None:
        """Write small files, by absolute path."""
        await self._writes(list(contents.items()))

    async def _write(self, contents: list[tuple[str, bytes]]) -> list[None]:
        base = posixpath.commonpath([posixpath.dirname(path) for path, _ in contents])
        await files.write(self.transport, base, {posixpath.relpath(path, base): data for path, data in contents})
        return [None] * len(contents)

    async def retry_outages(self, call: Callable[[], Awaitable[Answer]], log: Log) -> Answer:
        """Repeat a call that is safe to repeat, for as long as an outage lasts."""
        notice = OutageNotice(log)

        async def with_current_settings() -> Answer:
            if notice.is_on:
                await self.reload_if_possible()
            return await call()

        def pause(outage: Outage, _: int) -> float:
            notice.update(outage)
            return self._backoff.delay()

        answer = await keep_trying(with_current_settings, Outage, pause)
        notice.update(None)
        self._backoff.reset()
        return answer

    async def reload_if_possible(self) -> None:
        # Airflow's own API may be down too, or the connection half edited. Neither is a reason to drop a job.
        with contextlib.suppress(Exception):
            await self.reload()
