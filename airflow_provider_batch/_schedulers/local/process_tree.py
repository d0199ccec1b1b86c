"""Finding, measuring and killing every process of a job."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

MARKER = "BATCH_LOCAL_SUPERVISOR"  # in each job's environment
CAN_ADOPT = sys.platform == "linux"
_C_LIBRARY = ctypes.CDLL(None)
_PR_SET_CHILD_SUBREAPER = 36
_KILL_PATIENCE = 5.0  # a process that is stuck in the kernel dies only when it comes out


def adopt_orphans(adopt: bool) -> None:
    """On Linux, become the parent of descendants whose own parent ends, so that none can leave our tree."""
    if CAN_ADOPT:
        _C_LIBRARY.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (adopt, 0, 0, 0)))


class ProcessTree:
    """
    The processes of one supervisor's job, as seen by that supervisor or, once it is dead, by anyone.

    :param record: a file for the processes last seen. A process is its id and its start time, as ids get reused.
    """

    def __init__(self, supervisor: str, record: str, *, is_ours: bool) -> None:
        self._supervisor = supervisor
        self._record = record
        self._is_ours = is_ours
        self._seen: dict[int, float] = {}
        if not is_ours:
            with suppress(OSError, ValueError), open(record) as file:
                self._seen = dict(json.load(file))

    def processes(self) -> list[psutil.Process]:
        found = set(psutil.Process().children(recursive=True)) if self._is_ours else set()
        if not (self._is_ours and CAN_ADOPT):
            found |= self._strays()
        alive = {}
        for process in found:
            with suppress(psutil.Error):
                # A zombie with threads has only lost its main one.
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    alive[process] = process.create_time()
        self._remember({process.pid: created for process, created in alive.items()})
        return list(alive)

    def memory(self, *, exact_above: int) -> int:
        """Bytes in use. Pages that processes share count once, which is slow to learn and so done only on demand."""
        processes = self.processes()
        resident = sum(_measure(process, exact=False) for process in processes)
        if resident <= exact_above or len(processes) == 1:
            return resident
        return sum(_measure(process, exact=True) for process in processes)

    def terminate(self) -> None:
        processes = self.processes()
        _send(processes, signal.SIGTERM)
        _send(processes, signal.SIGCONT)

    def kill(self) -> None:
        deadline = time.monotonic() + _KILL_PATIENCE
        while (processes := self.processes()) and time.monotonic() < deadline:
            _send(processes, signal.SIGKILL)
            time.sleep(0.005)

    def _strays(self) -> set[psutil.Process]:
        """Those that we saw before or that carry our marker, and all that descend from them."""
        found: set[psutil.Process] = set()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process in found:
                    continue
                if self._seen.get(pid) == process.create_time() or process.environ().get(MARKER) == self._supervisor:
                    found |= {process, *process.children(recursive=True)}
        return {process for process in found if process.pid != os.getpid()}

    def _remember(self, seen: dict[int, float]) -> None:
        if self._is_ours and seen != self._seen:
            with suppress(OSError):  # a full disk must not stop a kill
                with open(f"{self._record}.new", "w") as file:
                    json.dump(list(seen.items()), file)
                os.replace(f"{self._record}.new", self._record)
        self._seen = seen


def _measure(process: psutil.Process, *, exact: bool) -> int:
    if exact:
        with suppress(psutil.Error, AttributeError):  # only Linux has a proportional size
            return process.memory_full_info().pss
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)  # psutil first checks that the id is still this process's
