"""HTCondor's file transfer: the job sees only what was sent, and only its outputs come back."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from airflow_provider_batch._model.status import Cause, State
from airflow_provider_batch._schedulers.local.launch import Launch, Outcome, Transfer

_Version = tuple[int, int]


def run_in_scratch(launch: Launch, transfer: Transfer, run: Callable[[Launch], Outcome]) -> Outcome:
    """As on a pool, a job that cannot start, or whose files cannot be transferred, is held."""
    try:
        with _directory(transfer) as scratch:
            env = {**launch.env, **dict.fromkeys(("_CONDOR_SCRATCH_DIR", "TMPDIR", "TMP", "TEMP"), scratch)}
            inside = launch._replace(env={**env, "_CONDOR_JOB_IWD": scratch if transfer.is_enabled else launch.cwd})
            if transfer.is_enabled:
                inside = _send_inputs(inside, transfer, scratch)
            sent = _versions(scratch)
            outcome = run(inside)
            if outcome.cause is Cause.LAUNCH:
                return Outcome(State.HELD, reason=outcome.reason)
            has_ended_by_itself = outcome.cause in (None, Cause.EXIT, Cause.SIGNAL)
            if transfer.is_enabled and has_ended_by_itself:
                return _with_outputs(outcome, transfer, scratch, launch.cwd, sent)
            return outcome
    except OSError as error:
        return Outcome(State.HELD, reason=f"Transfer input files failure: {error}")


@contextmanager
def _directory(transfer: Transfer) -> Iterator[str]:
    if transfer.keeps_scratch:
        os.makedirs(transfer.scratch, exist_ok=True)
        if os.listdir(transfer.scratch):
            raise OSError(f"the scratch directory {transfer.scratch} is not empty")
        yield os.path.realpath(transfer.scratch)
    else:
        with tempfile.TemporaryDirectory(prefix="scratch.", dir=transfer.scratch, ignore_cleanup_errors=True) as path:
            yield os.path.realpath(path)


def _send_inputs(launch: Launch, transfer: Transfer, scratch: str) -> Launch:
    for name in transfer.inputs:
        _copy(os.path.join(launch.cwd, name), os.path.join(scratch, _arrival(name, transfer)))
    if launch.stdin and launch.stdin != os.devnull:
        _copy(launch.stdin, os.path.join(scratch, os.path.basename(launch.stdin)))
    program = launch.argv[0]
    if transfer.sends_executable:
        _copy(program, program := os.path.join(scratch, os.path.basename(program)))
        os.chmod(program, os.stat(program).st_mode | stat.S_IXUSR)
    return launch._replace(argv=[program, *launch.argv[1:]], cwd=scratch)


def _with_outputs(outcome: Outcome, transfer: Transfer, scratch: str, home: str, sent: dict[str, _Version]) -> Outcome:
    names = transfer.outputs
    if names is None:
        names = [name for name, version in _versions(scratch).items() if version != sent.get(name)]
    faults = []
    for name in names:
        arrival = _arrival(name, transfer)
        destination = os.path.join(home, transfer.remaps.get(arrival) or transfer.remaps.get(name) or arrival)
        try:
            _copy(os.path.join(scratch, name), destination)
        except OSError as error:
            faults.append(f"{name}: {error.strerror or error}")
    if not faults or outcome.signal:
        return outcome
    reason = f"Transfer output files failure: {faults[0]}. The job had exited with code {outcome.exit_code}"
    return outcome._replace(state=State.HELD, cause=None, exit_code=None, reason=reason)


def _arrival(name: str, transfer: Transfer) -> str:
    """Where a name lands on the other side. That is nothing for ``dir/``, which stands for what the directory holds."""
    if transfer.keeps_paths and not os.path.isabs(name) and os.pardir not in name.split("/"):
        return name
    last = os.path.basename(name)
    return "" if last == os.pardir else last


def _copy(source: str, destination: str) -> None:
    if stat.S_ISDIR(os.stat(source).st_mode):
        if os.path.realpath(destination).startswith(os.path.join(os.path.realpath(source), "")):
            raise OSError(f"{source} holds the directory that it would be copied to")
        os.makedirs(destination, exist_ok=True)
        for name in os.listdir(source):
            _copy(os.path.join(source, name), os.path.join(destination, name))
    else:
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        shutil.copyfile(source, destination)
        if os.path.isfile(destination):  # and not /dev/null
            os.chmod(destination, stat.S_IMODE(os.stat(source).st_mode) & 0o777 | stat.S_IWUSR)


def _versions(directory: str) -> dict[str, _Version]:
    with os.scandir(directory) as entries:
        return {each.name: (each.stat().st_mtime_ns, each.stat().st_size) for each in entries if each.is_file()}
