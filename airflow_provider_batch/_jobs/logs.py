"""Copies jobs' stdout and stderr to the task log, up to a limit."""

from __future__ import annotations

import re
from dataclasses import dataclass

from airflow_provider_batch._model.status import JobStatus
from airflow_provider_batch._model.text import as_on_a_terminal
from airflow_provider_batch._model.units import MIB, format_size
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Content, Slice

MAX_FILES = 40
TAIL_BYTES = 2048
TAIL_LINES = 15
_CHUNK_BYTES = 64 * 1024


@dataclass
class _Stream:
    label: str
    offset: int = 0
    partial_line: bytes = b""


class OutputCopier:
    def __init__(self, site: Site, log: Log) -> None:
        self._site, self._log = site, log
        self._streams: dict[str, _Stream] = {}
        self._budget = site.settings.log_limit * MIB
        self._has_left_out_files = False

    def follow(self, status: JobStatus, *, name_job: bool) -> None:
        for name, path in (("stdout", status.stdout), ("stderr", status.stderr)):
            if not path or path == "/dev/null" or path in self._streams:
                continue
            if len(self._streams) < MAX_FILES:
                self._streams[path] = _Stream(f"{status.job_id} {name}" if name_job else name)
            elif not self._has_left_out_files:
                self._has_left_out_files = True
                self._log.info("Only %d output files are copied here. The next is %s", MAX_FILES, path)

    def wanted(self) -> list[Slice]:
        length = min(self._budget, _CHUNK_BYTES)
        return [Slice(path, stream.offset, length) for path, stream in self._streams.items()] if length > 0 else []

    def take(self, path: str, content: Content) -> None:
        stream = self._streams.get(path)
        if stream is None or self._budget <= 0:
            return
        if content.size < stream.offset:  # a restart has emptied the file
            stream.offset, stream.partial_line = 0, b""
            return
        stream.offset += len(content.data)
        self._budget -= len(content.data)
        text = stream.partial_line + content.data
        end = len(text) if len(text) > 2 * _CHUNK_BYTES else max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        stream.partial_line = text[end:]
        self._write(stream, text[:end])
        if self._budget <= 0:
            self._log.warning("The output has reached the connection's log_limit. Its end follows when the job ends.")

    async def drain(self) -> None:
        """Copy what is left. Beyond the limit, copy only the end of each file."""
        unread = self.wanted()
        while unread:
            longer = set()
            for piece, content in zip(unread, await self._site.read(unread), strict=True):
                if content:
                    self.take(piece.path, content)
                    if content.size != piece.start + len(content.data):
                        longer.add(piece.path)
            unread = [piece for piece in self.wanted() if piece.path in longer]
        ends = [Slice(path, -TAIL_BYTES, TAIL_BYTES) for path in self._streams] if self._budget <= 0 else []
        tails = dict(zip(self._streams, await self._site.read(ends), strict=False))
        for path, stream in self._streams.items():
            tail = tails.get(path)
            unseen = max(0, tail.size - stream.offset) if tail else 0
            if tail and unseen > len(tail.data):
                self._log.info("%s has %s in all. It ends:", path, format_size(tail.size))
                self._write(stream, last_lines(tail).encode())
            else:
                self._write(stream, stream.partial_line + (tail.data[-unseen:] if tail and unseen else b""))

    def _write(self, stream: _Stream, data: bytes) -> None:
        # One entry for the lot: a logging call for each line would stall the triggerer.
        if lines := as_on_a_terminal(data.decode(errors="replace")):
            self._log.info("%s", "\n".join(f"[{stream.label}] {line}" for line in lines))


def last_lines(tail: Content | None) -> str:
    """The end of a file as text, without the line, or else the word, that the read cut in two: it may be a secret."""
    if tail is None:
        return ""
    text = tail.data.decode(errors="replace").strip()
    if tail.size > len(tail.data):
        text = re.split(r"[\r\n]" if "\n" in text or "\r" in text else r"\s", text, maxsplit=1)[-1]
    return "\n".join(as_on_a_terminal(text)[-TAIL_LINES:]).strip()
