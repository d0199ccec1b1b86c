"""The shell wrapper that every command and script runs under."""

import signal
import subprocess

import pytest

from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._schedulers.local.execution import restore_signals
from airflow_provider_batch._staging.job_files import runtime_file
from tests.testbed.waiting import wait_for

WRAPPER = runtime_file("run.sh").decode()
IDLE = "touch ready; for _ in $(seq 600); do sleep 0.05; done"


@pytest.fixture
def run(tmp_path):
    """Run a command under the wrapper, and signal the wrapper once it is ready. Gives exit status and record."""
    own = tmp_path / "a 'job'" / ".batch"
    own.mkdir(parents=True)

    def run(command, send=None, wrapper=WRAPPER):
        (own / "run.sh").write_text(wrapper)
        (own / "command.sh").write_text(command)
        # Under `&` or nohup the tests inherit ignored signals, which no shell can undo.
        with subprocess.Popen(
            ["bash", own / "run.sh"], stdin=subprocess.DEVNULL, preexec_fn=restore_signals
        ) as process:
            if send:
                wait_for((own.parent / "ready").exists, interval=0.02)
                process.send_signal(send)
        return process.returncode, ExitRecord.parse((own / "exit").read_bytes())

    return run


@pytest.mark.parametrize("code", [0, 3, 128, 129, 137, 143, 192, 255])
def test_high_exit_code_is_no_signal(run, code):
    status, record = run(f"exit {code}")
    assert (status, record.exit_code, record.signal, record.stopped) == (code, code, None, False)


@pytest.mark.parametrize("name", ["KILL", "TERM", "SEGV", "INT", "HUP", "PIPE", "USR1"])
def test_wrapper_dies_of_the_signal_that_killed_the_job(run, name):
    number = signal.Signals[f"SIG{name}"]
    status, record = run(f"ulimit -c 0; kill -{name} $$; sleep 1")
    assert (status, record.exit_code, record.signal) == (-number, None, number)


def test_stop_reaches_the_job(run):
    status, record = run(IDLE, signal.SIGTERM)
    assert (status, record.signal, record.stopped) == (-15, 15, True)


def test_stop_that_comes_just_after_the_fork_reaches_the_job(run):
    before, fork, after = WRAPPER.partition("<&0 &\n")
    stop = 'until [ -e "$BATCH_DIR/ready" ]; do :; done; kill -TERM $$\n'
    assert fork
    status, record = run(IDLE, wrapper=before + fork + stop + after)
    assert (status, record.signal, record.stopped) == (-15, 15, True)


@pytest.mark.parametrize("code", [0, 143])
def test_job_that_exits_when_told_to_stop_is_no_success(run, code):
    status, record = run(f"trap 'exit {code}' TERM; {IDLE}", signal.SIGTERM)
    assert (status, record.exit_code, record.stopped, record.status("1").state) == (code, code, True, "failed")


def test_warning_signal_is_passed_on_and_is_no_stop(run):
    status, record = run(f"""trap 'echo 1 > "$BATCH_RESULT"; exit 0' USR1; {IDLE}; exit 1""", signal.SIGUSR1)
    assert (status, record.result_bytes, record.status("1").state) == (0, 2, "succeeded")


def test_second_start_gets_empty_files_and_no_exit_record(run):
    _, first = run('echo 123 > "$BATCH_RESULT"; echo {} > "$BATCH_SPAWN"')
    status, second = run("[ ! -e .batch/exit ]")
    assert (first.result_bytes, first.spawn_bytes) == (4, 3)
    assert (status, second.result_bytes, second.spawn_bytes) == (0, 0, 0)
