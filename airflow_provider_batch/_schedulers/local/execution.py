"""One job, from its start until its last process is gone."""

from __future__ import annotations

import math
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import IO

from airflow_provider_batch._model.status import Cause, State
from airflow_provider_batch._schedulers.local.launch import Launch, Outcome
from airflow_provider_batch._schedulers.local.process_tree import CAN_ADOPT, ProcessTree

GRACE = 5.0  # seconds from SIGTERM to SIGKILL
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
_OUT_OF_MEMORY = Outcome(State.FAILED, Cause.OUT_OF_MEMORY, "The job used more memory than it asked for")
_OUT_OF_TIME = Outcome(State.FAILED, Cause.WALLTIME, "The job ran longer than it asked for")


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
