"""
Starting a supervisor, and reaching it from outside.

Its standard input is a named pipe. A byte written there wakes it, and a pipe that nobody reads proves it dead,
whatever has become of its process id and whether or not the machine has restarted.
"""

from __future__ import annotations

import errno
import os
import subprocess
from contextlib import suppress

import psutil

from airflow_provider_batch._schedulers.local.own_programs import python_command, python_environment
from airflow_provider_batch._schedulers.local.process_tree import ProcessTree

LOG = "supervisor.log"
# The shell exits at once, so the supervisor is not our child: we need not reap it, and it does not die with our tree.
_DETACH = 'exec 3<&0; "$@" <&3 3<&- &'


class SupervisorLink:
    def __init__(self, directory: str, name: str | None = None) -> None:
        self.name = name or os.urandom(8).hex()
        self._directory = directory
        self._pipe = os.path.join(directory, f"{self.name}.pipe")
        self._record = os.path.join(directory, f"{self.name}.processes")

    def start(self) -> None:
        program = python_command("supervisor", psutil.__file__)
        os.mkfifo(self._pipe, 0o600)
        with open(self._pipe, "r+b", buffering=0) as pipe, open(os.path.join(self._directory, LOG), "ab") as log:
            subprocess.run(
                ["/bin/sh", "-c", _DETACH, "sh", *program, self._directory, self.name],
                stdin=pipe,
                stdout=log,
                stderr=log,
                cwd=self._directory,
                env=python_environment(),
                start_new_session=True,
                timeout=30,
                check=True,
            )

    def is_alive(self) -> bool:
        return self._write(b"")

    def wake(self) -> None:
        self._write(b"\0")

    def tree(self, *, is_ours: bool) -> ProcessTree:
        return ProcessTree(self.name, self._record, is_ours=is_ours)

    def remove(self) -> None:
        for path in (self._pipe, self._record):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _write(self, data: bytes) -> bool:
        try:
            pipe = os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT):
                return False
            raise
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(pipe, data)
        os.close(pipe)
        return True
