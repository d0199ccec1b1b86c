"""A submit host on which commands take no virtual time. The two most common ones cost no process either."""

from __future__ import annotations

import io
import os
import subprocess
import tarfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.base import Transport
from airflow_provider_batch._transport.process import Completed
from airflow_provider_batch.testing._scheduler import Around
from tests.fake.disk import NO_SPACE, Disk

_WRITES_FAIL = f"dd() {{ echo 'dd: {NO_SPACE}' >&2; return 1; }}\n"


class FakeTransport(Transport):
    """What the product calls ``seen_as`` is the directory ``home``, so that each host has files of its own."""

    def __init__(self, host: str, home: Path, seen_as: Path, around: Around, disk: Disk) -> None:
        super().__init__(host, None)
        self._home, self._seen_as, self._around = str(home), str(seen_as), around
        self._disk = disk

    async def run(self, argv: Sequence[str], *, stdin: bytes = b"", **_: Any) -> Completed:
        script = argv[3] if len(argv) > 5 else ""
        if script == files._READ:
            with self._around("read"):
                return self._read(argv[5], stdin)
        if "exec tar -x -m" in script:
            with self._around("write"):
                return self._write(argv[5], stdin)
        with self._around("shell"):
            return self._execute(argv, stdin)

    async def stream(
        self, argv: Sequence[str], *, source: Iterable[bytes] = (), sink: Callable[[bytes], object] = len, **_: Any
    ) -> Completed:
        with self._around("stream"):
            answer = self._execute(argv, b"".join(source))
            sink(answer.stdout)
            return Completed(answer.returncode, b"", answer.stderr)

    def _real(self, path: str) -> str:
        return path.replace(self._seen_as, self._home)

    def _execute(self, argv: Sequence[str], stdin: bytes) -> Completed:
        env = {"PATH": os.environ["PATH"], "HOME": self._home}
        if self._disk.is_full:
            argv = [*argv[:3], _WRITES_FAIL + argv[3], *argv[4:]]
        ended = subprocess.run([self._real(each) for each in argv], input=stdin, capture_output=True, env=env)
        return Completed(ended.returncode, ended.stdout, ended.stderr)

    def _read(self, mark: str, rows: bytes) -> Completed:
        parts = []
        for row in os.fsdecode(rows).splitlines():
            number, start, length, path = row.split(" ", 3)
            if os.path.isfile(path := self._real(path)):
                data = Path(path).read_bytes()
                parts += [f"{mark}{number} {len(data)}\n".encode(), data[int(start) :][: int(length)]]
        return Completed(0, b"".join(parts), b"")

    def _write(self, directory: str, packed: bytes) -> Completed:
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
            if self._disk.is_full:
                Path(self._real(directory)).mkdir(parents=True, exist_ok=True)
                errors = "".join(f"tar: {name}: Cannot write: {NO_SPACE}\n" for name in archive.getnames())
                return Completed(2, b"", errors.encode())
            for entry in archive:
                path, content = Path(self._real(directory), entry.name), archive.extractfile(entry)
                (path.parent if content else path).mkdir(parents=True, exist_ok=True)
                if content:
                    path.write_bytes(content.read())
        return Completed(0, b"", b"")

    async def _exchange(self, *_: Any) -> Completed:
        raise NotImplementedError("run does not frame its commands")

    _stream = _exchange
