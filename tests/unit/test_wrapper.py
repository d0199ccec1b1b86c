"""The shell wrapper that every command and script runs under."""

import os
import signal
import subprocess

import pytest

from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._schedulers.local.execution import restore_signals
from airflow_provider_batch._staging.wrapper import runtime_file
from tests.testbed.mounts import mounted
from tests.testbed.waiting import is_gone, wait_for

WRAPPER = runtime_file("run.sh").decode()
IDLE = "touch ready; for _ in $(seq 600); do sleep 0.05; done"


@pytest.fixture
def run(tmp_path):
    """Run a command under the wrapper, whose id is $WRAPPER, and signal that when ready. Gives status and record."""
    own = tmp_path / "a 'job'" / ".batch"
    own.mkdir(parents=True)

    def run(command, send=None, wrapper=WRAPPER, **env):
        (own / "run.sh").write_text(wrapper)
        (own / "command.sh").write_text(command.replace("$WRAPPER", "$(cut -d ' ' -f 6 /proc/$$/stat)"))
        # Under `&` or nohup the tests inherit ignored signals, which no shell can undo.
        with subprocess.Popen(
            ["/bin/bash", "-p", own / "run.sh"],
            stdin=subprocess.DEVNULL,
            preexec_fn=restore_signals,
            env={**os.environ, **env},
            start_new_session=True,
        ) as process:
            if send:
                wait_for((own.parent / "ready").exists, interval=0.02)
                process.send_signal(send)
        return process.returncode, ExitRecord.parse((own / "exit").read_bytes()) if (own / "exit").exists() else None

    return run


@pytest.mark.parametrize("env", [{}, {"SLURM_TASK_PID": "1"}])
@pytest.mark.parametrize("code", [0, 3, 128, 129, 137, 143, 192, 255])
def test_high_exit_code_is_no_signal(run, code, env):
    status, record = run(f"exit {code}", **env)
    assert (status, record.exit_code, record.signal, record.stopped) == (code, code, None, False)


@pytest.mark.parametrize("name", ["KILL", "TERM", "SEGV", "INT", "HUP", "PIPE", "USR1"])
@pytest.mark.parametrize("env", [{}, {"SLURM_TASK_PID": "1"}])
def test_wrapper_dies_of_the_signal_that_killed_the_job(run, name, env):
    number = signal.Signals[f"SIG{name}"]
    status, record = run(f"ulimit -c 0; kill -{name} $$; sleep 1", **env)
    assert (status, record.exit_code, record.signal) == (-number, None, number)


def test_stop_reaches_the_job(run):
    status, record = run(IDLE, signal.SIGTERM)
    assert (status, record.signal, record.stopped) == (-15, 15, True)


def test_stop_that_comes_just_after_the_fork_reaches_the_job(run):
    before, fork, after = WRAPPER.partition("7>&- &\n")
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


@pytest.mark.parametrize("name", ["CONT", "ALRM", "WINCH", "RTMIN+1", "PIPE", "TSTP", "ABRT", "PWR"])
def test_every_signal_is_passed_on(run, name):
    number = int(subprocess.check_output(["bash", "-c", f"kill -l {name}"]))
    status, record = run(f"trap 'exit 0' {number}; {IDLE}; exit 9", number)
    assert (status, record.exit_code, record.stopped) == (0, 0, False)


@pytest.mark.parametrize("target", ["0", "-- -$$"])
def test_job_that_signals_its_own_process_group_succeeds(run, target, tmp_path):
    command = f"""sleep 100 & echo $! >{tmp_path}/pid; trap 'trap "" TERM; kill {target}' EXIT; sleep 0.05"""
    for _ in range(10):
        status, record = run(command, SLURM_TASK_PID="1")
        assert (status, record.exit_code, record.stopped) == (0, 0, False)
        wait_for(lambda: is_gone(int((tmp_path / "pid").read_text())), interval=0.02)


def test_what_a_profile_exports_reaches_the_job_and_changes_nothing_else(run, tmp_path):
    (tmp_path / "bash_env").write_text(f"echo read >> {tmp_path}/reads")
    functions = {f"BASH_FUNC_{name}%%": "() { return 42; }" for name in ("cd", "mv", "printf", "wait", "kill", "trap")}
    variables = {"root": "a", "status": "b", "name": "c", "CDPATH": "/", "PATH": "/nowhere"}
    options = {"SHELLOPTS": "errexit:noclobber:nounset", "BASHOPTS": "failglob", "BASH_ENV": f"{tmp_path}/bash_env"}
    command = 'cd || echo $? $- $root $status $name $CDPATH $PATH > "$BATCH_DIR/../seen"; exit 137'
    status, record = run(command, **functions, **variables, **options)
    assert (status, record.exit_code) == (137, 137)
    assert [(tmp_path / name).read_text() for name in ("seen", "reads")] == ["42 ehuBC a b c / /nowhere\n", "read\n"]
    assert run('[ "$POSIXLY_CORRECT" = y ]', POSIXLY_CORRECT="y", SLURM_TASK_PID="1")[0] == 0


def test_job_knows_its_user_where_the_scheduler_does_not_say(run):
    assert run('[ "$USER $LOGNAME" = "$(id -un) $(id -un)" ]', USER="", LOGNAME="")[0] == 0


@pytest.mark.parametrize(("ending", "expected"), [("exit 0", 0), ("exit 137", 137), ("kill -9 $$", -9)])
class TestWithoutRoomForARecord:
    def test_job_whose_directory_is_purged_keeps_its_exit_code(self, run, ending, expected):
        assert run(f'rm -r "$BATCH_DIR"; {ending}') == (expected, None)

    def test_job_that_fills_the_disk_keeps_its_exit_code(self, small_disk, run, ending, expected):
        assert run(f"cat /dev/zero > filling; {ending}") == (expected, None)


@pytest.fixture
def small_disk(tmp_path):
    with mounted(tmp_path, "size=256k"):
        yield


def test_job_does_not_start_on_a_full_disk(small_disk, run, tmp_path):
    run("cat /dev/zero > ../filling")
    subprocess.run("rm ./*/.batch/started; cat /dev/zero >> filling", shell=True, cwd=tmp_path, check=False)
    assert run("touch ../ran") == (125, None)
    assert not (tmp_path / "ran").exists()


def test_emptied_command_is_no_success(run):
    assert run("") == (125, None)


@pytest.mark.parametrize(("whole_group", "expected"), [(False, 7), (True, 140)])
def test_signal_reaches_the_jobs_children_only_if_it_was_for_the_whole_group(run, whole_group, expected):
    """As from `scancel --full`. The job ends at once, which must not cost us its exit code."""
    target = "-$WRAPPER" if whole_group else "$WRAPPER"
    command = f"trap : USR1; sleep 0.1; (trap 'exit 140' USR1; kill -USR1 -- {target}; sleep 0.5; exit 7)"
    for _ in range(5):
        status, record = run(command, SLURM_TASK_PID="1")
        assert (status, record.exit_code) == (expected, expected)


def test_job_that_ignores_sigterm_dies_when_slurm_kills_the_wrappers_process_group(run, tmp_path):
    status, _ = run("trap '' TERM; echo $$ > pid; sleep 0.5; kill -KILL -- -$WRAPPER; sleep 300", SLURM_TASK_PID="1")
    assert status == -signal.SIGKILL
    pid = int(next(tmp_path.glob("*/pid")).read_text())
    wait_for(lambda: is_gone(pid), timeout=20, what="the job to die")


def test_job_that_handles_a_cancel_is_waited_for(run):
    """Slurm sends CONT and TERM one just after the other. Which gap is the bad one depends on the machine."""
    for gap in range(0, 60, 3):
        cancel = f"w=$WRAPPER; kill -CONT $w; for ((n = 0; n < {gap}; n++)); do :; done; kill -TERM $w"
        status, record = run(f"trap : TERM; sleep 0.02; {cancel}; sleep 0.1; exit 3", SLURM_TASK_PID="1")
        assert (status, record.exit_code, record.stopped) == (3, 3, True)


def test_job_that_is_suspended_costs_the_wrapper_nothing(run):
    ticks = "read -a stat < /proc/$PPID/stat; exit $((stat[13] + stat[14] > 20))"
    assert run(f"(sleep 1; kill -CONT $$) & kill -STOP $$; {ticks}")[0] == 0
