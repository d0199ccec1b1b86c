import asyncio
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import psutil
import pytest

from airflow_provider_batch._model.status import Cause
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._schedulers.local import execution
from airflow_provider_batch._schedulers.local.plan import login_environment
from tests.testbed.waiting import is_gone
from tests.unit.local.backend import until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's subreaper and proportional memory")


def python(code):
    return shlex.join([sys.executable, "-S", "-c", code])


def allocate(mib, then="time.sleep(600)"):
    return python(f"import os, time; data = b'x' * {mib * MIB}; {then}")


# Leaves the job's session, parent and environment, and writes its id to the file `daemon`.
DAEMON = python(
    "import os\n"
    "os.fork() and os._exit(0); os.setsid(); os.fork() and os._exit(0)\n"
    "os.execve('/bin/sh', ['sh', '-c', 'echo $$ > daemon; exec sleep 600'], {})"
)
WITH_DAEMON = f"{DAEMON}; until [ -s daemon ]; do sleep 0.02; done"


def pid_in(handle, name):
    path = Path(handle.directory, name)
    return int(until(lambda: path.exists() and path.read_text()))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("true", ("succeeded", None, 0, None)),
        ("exit 3", ("failed", Cause.EXIT, 3, None)),
        ("exit 137", ("failed", Cause.EXIT, 137, None)),
        ("kill -9 $$", ("failed", Cause.SIGNAL, None, 9)),
        ("kill -INT $$", ("failed", Cause.SIGNAL, None, 2)),
        ("kill -9 0", ("failed", Cause.SIGNAL, None, 9)),
    ],
)
def test_outcome_is_reported(backend, command, expected):
    status = backend.run(command)
    assert (status.state, status.cause, status.exit_code, status.signal) == expected


def test_usage_is_measured(backend):
    status = backend.run(allocate(100, then="all(time.process_time() < 0.3 for _ in iter(int, 1))"))
    assert 100 * MIB < status.usage.peak_memory < 150 * MIB
    assert status.usage.wall_time >= status.usage.cpu_time >= timedelta(seconds=0.3)
    assert status.usage.node == socket.gethostname()
    assert status.since > status.submitted_at + status.usage.queue_time.total_seconds()


def test_job_that_cannot_start_fails_with_the_cause(backend):
    handle = backend.held("true")
    Path(handle.directory, "stdout").mkdir()
    backend.release([handle])
    (status,) = backend.wait(handle)
    assert (status.state, status.cause) == ("failed", Cause.LAUNCH)
    assert f"{handle.directory}/stdout" in status.reason


def test_nothing_of_the_worker_reaches_the_job(backend, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__FERNET_KEY", "secret")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    reader, writer = os.pipe()
    os.set_inheritable(writer, True)
    handle = backend.start("env; echo $$ > ready; sleep 600", env={"OURS": "1"})
    os.close(writer)
    pid_in(handle, "ready")
    os.set_blocking(reader, False)
    assert os.read(reader, 1) == b""  # nobody else holds the pipe open
    os.close(reader)
    names = {line.partition("=")[0] for line in Path(handle.directory, "stdout").read_text().splitlines()}
    ordinary = {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "PWD", "OLDPWD", "SHLVL", "_"}
    ordinary |= asyncio.run(login_environment()).keys() - {"AIRFLOW__CORE__FERNET_KEY", "SLURM_MEM_PER_CPU"}
    assert {name for name in names - ordinary if not name.startswith("BATCH_")} == {"OURS"}
    (supervisor,) = backend.supervisors()
    assert "secret" not in supervisor.environ().values()
    assert os.getsid(supervisor.pid) != os.getsid(0)
    assert supervisor not in psutil.Process().children(recursive=True)


def test_supervisor_imports_nothing_heavy():
    code = "import sys, airflow_provider_batch._schedulers.local.supervisor; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"airflow", "pydantic", "asyncio"} & set(modules.stdout.split())


def test_memory_is_limited_over_the_whole_tree(backend):
    status = backend.run(f"{allocate(60)} & {allocate(60)} & wait; exit 0", memory=100)
    assert (status.state, status.cause, status.exit_code) == ("failed", Cause.OUT_OF_MEMORY, None)
    assert status.usage.peak_memory > 100 * MIB


def test_brief_excess_of_memory_is_no_success(backend):
    assert backend.run(allocate(80, then="os._exit(0)"), memory=70).cause == Cause.OUT_OF_MEMORY


@linux_only
def test_memory_that_forked_workers_share_counts_once(backend):
    assert backend.run(allocate(60, then="os.fork(); os.fork(); time.sleep(1)"), memory=120).state == "succeeded"


def test_job_that_exits_0_when_its_time_is_up_has_failed(backend):
    status = backend.run("trap 'exit 0' TERM; sleep 600 & wait", walltime="1s")
    assert (status.state, status.cause, status.exit_code) == ("failed", Cause.WALLTIME, None)


def test_cancel_lets_the_job_clean_up_and_then_kills_it(backend):
    handle = backend.start("trap 'echo $$ > told' TERM; echo $$ > ready; while :; do sleep 0.1; done")
    pid = pid_in(handle, "ready")
    backend.cancel([handle], "cleared")
    (status,) = backend.wait(handle)
    assert (status.state, status.cause, status.reason) == ("cancelled", Cause.REMOVED, "cleared")
    assert pid_in(handle, "told") == pid
    assert is_gone(pid)


@linux_only
@pytest.mark.parametrize("is_cancelled", [False, True])
def test_daemon_ends_with_its_job_and_other_jobs_live_on(backend, gate, is_cancelled):
    neighbour = backend.start(f"{WITH_DAEMON}; sleep 600")
    handle = backend.start(f"{WITH_DAEMON}; {gate.wait}")
    daemon, neighbours_daemon = pid_in(handle, "daemon"), pid_in(neighbour, "daemon")
    backend.cancel([handle], "cleared") if is_cancelled else gate.open()
    assert backend.wait(handle)[0].state == ("cancelled" if is_cancelled else "succeeded")
    assert is_gone(daemon)
    assert not is_gone(neighbours_daemon)


def test_supervisor_started_by_another_outlives_that_ones_next_job(backend, gate):
    large, short, long = backend.start(gate.wait, cpus=2), backend.start("true"), backend.start("sleep 600")
    gate.open()
    backend.wait(large)
    backend.wait(short)
    assert backend.states(long) == ["running"]


@linux_only
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_killed_supervisor_fails_its_job_leaves_no_orphan_and_holds_up_nothing(backend, number):
    handle = backend.start(f"echo $$ >> runs; {WITH_DAEMON}; sleep 600", cpus=2)
    waiting = backend.start("true")
    daemon = pid_in(handle, "daemon")
    until(lambda: any(f"[{daemon}," in path.read_text() for path in backend.queue_directory.glob("*.processes")))
    (supervisor,) = backend.supervisors()
    supervisor.send_signal(number)
    (status,) = backend.wait(handle)
    assert (status.state, status.cause, status.starts) == ("failed", Cause.NODE_FAILURE, 1)
    assert backend.wait(waiting)[0].state == "succeeded"
    assert is_gone(daemon)
    assert is_gone(pid_in(handle, "runs"))


def test_job_that_ends_well_with_nobody_watching_is_no_success(backend, gate):
    handle = backend.start(f"echo $PPID > ready; {gate.wait}")
    wrapper = pid_in(handle, "ready")
    backend.supervisors()[0].kill()
    gate.open()
    until(lambda: is_gone(wrapper))
    assert backend.wait(handle)[0].cause == Cause.NODE_FAILURE


def test_supervisor_that_cannot_start_fails_the_job_and_names_its_log(backend, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    assert "supervisor.log" in backend.run("true").reason
    assert "/no/such/python" in (backend.queue_directory / "supervisor.log").read_text()


def test_orphans_are_known_by_marker_or_start_time_and_a_reused_id_is_spared(tmp_path):
    environments = {"marked": {execution.MARKER: tmp_path.name}, "seen": {}, "stranger": {}}
    children = {name: psutil.Popen(["sleep", "600"], env=env) for name, env in environments.items()}
    try:
        seen, stranger = children["seen"], children["stranger"]
        record = tmp_path / "record"
        record.write_text(json.dumps([[seen.pid, seen.create_time()], [stranger.pid, stranger.create_time() - 60]]))
        execution.ProcessTree(tmp_path.name, str(record), is_ours=False).kill()
        assert [name for name, child in children.items() if not is_gone(child.pid)] == ["stranger"]
    finally:
        for child in children.values():
            child.kill()
            child.wait()
