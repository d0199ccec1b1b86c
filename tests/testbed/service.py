"""A long-running process and its descendants."""

import signal
import subprocess
from contextlib import suppress

import psutil

from tests.testbed.waiting import wait_for


def _is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Service:
    """Known by NAME.pid and NAME.log in a directory, so that a later test run can take it over."""

    def __init__(self, directory, name):
        self.name = name
        self.log_file = directory / f"{name}.log"
        self._pid_file = directory / f"{name}.pid"

    def start(self, *argv, **options):
        with self.log_file.open("a") as log:
            self._child = psutil.Popen(
                [str(word) for word in argv],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.log_file.parent,
                start_new_session=True,
                **options,
            )
        self._pid_file.write_text(f"{self._child.pid} {self._child.create_time()}")

    def processes(self):
        """The process, then its descendants; nothing once it has ended."""
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, created = self._pid_file.read_text().split()
            leader = psutil.Process(int(pid))
            if abs(leader.create_time() - float(created)) < 2 and _is_running(leader):  # else the pid was reused
                return [leader, *leader.children(recursive=True)]
        return []

    def is_running(self):
        return bool(self.processes())

    def stop(self, number=signal.SIGTERM, grace=30):
        """Ask it to stop, as a service manager would, and kill whatever is left after that."""
        tree = self.processes()
        _send(tree, signal.SIGCONT)
        _send(tree[:1], number)
        with suppress(TimeoutError):
            wait_for(lambda: not self.is_running(), grace)
        self._kill(tree + self.processes())

    def kill(self):
        self.freeze()  # so that no process sees another die, and none is forked meanwhile
        self._kill(self.processes())

    def freeze(self):
        _send(self.processes(), signal.SIGSTOP)

    def thaw(self):
        _send(self.processes(), signal.SIGCONT)

    def log(self):
        return self.log_file.read_text(errors="replace")

    def tail(self, lines=15):
        end = [line[:300] for line in self.log().splitlines()[-lines:]]
        return "\n".join([f"--- {self.log_file}{'' if self.is_running() else ' (ended)'}", *end])

    def _kill(self, tree):
        _send(tree, signal.SIGKILL)
        wait_for(lambda: not any(map(_is_running, tree)), what=f"{self.name} to end", interval=0.05)
