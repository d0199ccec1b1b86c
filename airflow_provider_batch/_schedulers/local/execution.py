"""One job's processes: started, measured, and followed until the last is gone."""

from __future__ import annotations

import ctypes
import json
import math
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import IO

import psutil

from airflow_provider_batch._model.status import Cause, State
from airflow_provider_batch._schedulers.local.launch import Launch, Outcome

GRACE = 5.0  # seconds from SIGTERM to SIGKILL
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
_OUT_OF_MEMORY = Outcome(State.FAILED, Cause.OUT_OF_MEMORY, "The job used more memory than it asked for")
_OUT_OF_TIME = Outcome(State.FAILED, Cause.WALLTIME, "The job ran longer than it asked for")

MARKER = "BATCH_LOCAL_SUPERVISOR"  # in each job's environment
CAN_ADOPT = sys.platform == "linux"
_C_LIBRARY = ctypes.CDLL(None)
_PR_SET_CHILD_SUBREAPER = 36
_KILL_TIMEOUT = 5.0  # a process that is stuck in the kernel dies only when it comes out


class Execution:
    """
    The process that uses this must have no other children, since it reaps them all.

    :param alarm: a descriptor that becomes readable when a child ends or ``interruption`` has news
    :param interruption: the outcome to give the job, if it is to be stopped now
    :param memory: the limit in bytes
    :param walltime: the limit in seconds
    """

    def __init__(
        self,
        tree: ProcessTree,
        alarm: int,
        interruption: Callable[[], Outcome | None],
        *,
        memory: int | None,
        walltime: float | None,
    ) -> None:
        self._tree = tree
        self._alarm = alarm
        self._interruption = interruption
        self._memory = memory or math.inf
        self._walltime = walltime or math.inf
        self._cpu_time = 0.0
        self._peak = 0

    def run(self, launch: Launch, env: Mapping[str, str]) -> Outcome:
        try:
            process = _start(launch, env)
        except (OSError, ValueError) as error:
            return Outcome(State.FAILED, Cause.LAUNCH, f"Could not start the job: {error}")
        try:
            outcome = self._watch(process)
            if outcome and outcome is not _OUT_OF_MEMORY:
                self._ask_to_stop(process)
        finally:
            if self._reap(process) or not CAN_ADOPT:
                self._tree.kill()
                self._reap(process)
        if not outcome and self._peak > self._memory:  # between two samples
            outcome = _OUT_OF_MEMORY
        code = process.returncode
        if not outcome:
            cause = None if code == 0 else Cause.EXIT if code > 0 else Cause.SIGNAL
            outcome = Outcome(State.FAILED if cause else State.SUCCEEDED, cause, exit_code=code if code >= 0 else None)
        killed_by = -code if code and code < 0 else None
        return outcome._replace(signal=killed_by, cpu_time=self._cpu_time, peak_memory=self._peak or None)

    def _watch(self, process: subprocess.Popen[bytes]) -> Outcome | None:
        """Wait until the job's first process ends, or there is a reason to stop it."""
        started = time.monotonic()
        next_sample = 0.05
        while True:
            self._sleep(min(next_sample, self._walltime) - (time.monotonic() - started))
            self._reap(process)
            if process.returncode is not None:
                return None
            if outcome := self._interruption():
                return outcome
            elapsed = time.monotonic() - started
            if elapsed >= next_sample:
                self._peak = max(self._peak, self._tree.memory(exact_above=self._peak))
                next_sample = time.monotonic() - started + min(1.0, 0.1 + elapsed / 10)
            if self._peak > self._memory:
                return _OUT_OF_MEMORY
            if elapsed >= self._walltime:
                return _OUT_OF_TIME

    def _ask_to_stop(self, process: subprocess.Popen[bytes]) -> None:
        self._tree.terminate()
        deadline = time.monotonic() + GRACE
        while self._reap(process) and time.monotonic() < deadline:
            self._sleep(deadline - time.monotonic())

    def _sleep(self, seconds: float) -> None:
        if select.select([self._alarm], [], [], max(0, seconds))[0]:
            os.read(self._alarm, 4096)

    def _reap(self, process: subprocess.Popen[bytes]) -> bool:
        """Collect the children that have ended, and say whether others live."""
        with suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                self._cpu_time += usage.ru_utime + usage.ru_stime
                # A child's peak starts from its parent's, so only a clearly higher one says anything about the job.
                if usage.ru_maxrss > 2 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
                    self._peak = max(self._peak, usage.ru_maxrss * _MAXRSS_UNIT)
                if pid == process.pid and process.returncode is None:
                    process.returncode = os.waitstatus_to_exitcode(status)
            return True
        return False


def restore_signals() -> None:
    """Jobs would inherit what the process that started us had ignored or blocked."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Popen restores these two
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _start(launch: Launch, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    with ExitStack() as files:

        def opened(path: str | None, mode: str) -> IO[bytes]:
            return files.enter_context(open(path or os.devnull, mode))

        mode = "ab" if launch.append else "wb"
        for path in filter(None, () if launch.transfer else (launch.stdout, launch.stderr)):
            os.makedirs(os.path.dirname(path), exist_ok=True)  # as Slurm does, and HTCondor does not
        stdin, stdout = opened(launch.stdin, "rb"), opened(launch.stdout, mode)
        stderr = stdout if launch.stderr == launch.stdout else opened(launch.stderr, mode)
        return subprocess.Popen(
            launch.argv, stdin=stdin, stdout=stdout, stderr=stderr, cwd=launch.cwd, env=env, start_new_session=True
        )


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
        deadline = time.monotonic() + _KILL_TIMEOUT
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
