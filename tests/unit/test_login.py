"""The account's login environment, with a real login shell on this machine."""

import asyncio
import os
import shutil

import pytest

from airflow_provider_batch._model.errors import InvalidInput, Outage
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._site.access import Access
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.local import LocalTransport
from tests.testbed import machine
from tests.testbed.skipping import skip_if_unavailable
from tests.testbed.waiting import is_gone, wait_for

ODD_VALUE = 'it\'s "$(x)" é \udcff\nnext\n'
HABITS = {
    "prints": r"printf 'no newline\0'; echo quota >&2",
    "reads": "read -r answer; cat",
    "functions": 'for f in cd printf echo umask export mkdir bash; do eval "$f() { return 9; }"; declare -fx $f; done',
    "options": "set -aeuCfx -o pipefail; shopt -s failglob; export SHELLOPTS BASHOPTS",
    "variables": "export IFS=: CDPATH=/usr POSIXLY_CORRECT=1 TAR_OPTIONS=--to-stdout UID; readonly TMOUT=900",
    "bash_env": "echo 'echo noise; set -C; cd() { return 9; }' > ~/env; export BASH_ENV=~/env",
    "aliases": "shopt -s expand_aliases; alias cd=false printf=false eval=false",
    "leaves_a_program": "sleep 15 &",
    "changes_shell": "exec sh",
}


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """Gives the account a new home and this profile."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SHELL", shutil.which("bash"))
    return lambda text: (tmp_path / ".profile").write_text(text + "\n", errors="surrogateescape")


def output(script, setup=None, **options):
    answer = asyncio.run(LocalTransport(setup).run(files.script_argv(script), **options))
    assert (answer.returncode, answer.err) == (0, "")
    return os.fsdecode(answer.stdout)


def work_dir(given):
    return asyncio.run(Access(Settings.parse({"work_dir": given}, conn_id="c", conn_type="slurm")).paths()).work_dir


@pytest.mark.parametrize("setup", [None, "declare -x B=2"])
@pytest.mark.parametrize("habit", HABITS)
def test_commands_get_variables_umask_and_limits_whatever_else_the_profile_does(profile, tmp_path, habit, setup):
    (tmp_path / "value").write_bytes(os.fsencode(ODD_VALUE))
    profile(f"IFS= read -rd '' A <~/value; export A; unset LOGNAME; umask 027; ulimit -Sn 321\n{HABITS[habit]}")
    show = 'printf "%s|" "$A" "$B" "${LOGNAME-none}" $(umask) $(ulimit -n) "$PWD"; cat'
    for _ in ("asked", "remembered"):
        seen = output(show, setup, stdin=b"in", cwd="/usr", timeout=10).split("|")
        assert seen == [ODD_VALUE, "2" if setup else "", "none", "0027", "321", "/usr", "in"]
    asyncio.run(files.write(LocalTransport(setup), f"{tmp_path}/new", {"deep/file": b"1"}))
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("new", "new/deep")] == [0o750, 0o750]


def test_profile_is_read_for_a_submission_and_not_for_each_query(profile, tmp_path):
    profile("echo >> ~/logins; export A=old")
    asyncio.run(files.read(LocalTransport(), [files.Slice("/etc/passwd")]))
    assert not (tmp_path / "logins").exists()
    assert [output("echo $A") for _ in range(3)] == ["old\n"] * 3
    profile("echo >> ~/logins; export A=new")
    work_dir("~/work")
    assert (output("echo $A"), (tmp_path / "logins").read_text()) == ("new\n", "\n\n")


def test_workers_own_directories_stay_on_the_path_and_airflows_variables_stay_out(profile, monkeypatch):
    monkeypatch.setenv("PATH", "/opt/slurm/bin:/usr/sbin:/usr/bin:/bin")
    profile("export PATH=/mine:/usr/bin:/last AIRFLOW__CORE__FERNET_KEY=secret")
    assert output("echo $PATH ${!AIRFLOW@}") == "/mine:/opt/slurm/bin:/usr/bin:/last\n"


@pytest.mark.parametrize("shell", ["sh", "tcsh", "zsh"])
def test_other_login_shells_read_their_own_files(profile, tmp_path, monkeypatch, shell):
    if not shutil.which(shell):
        with skip_if_unavailable():
            machine.require_root_on_debian()
        machine.install_packages(shell)
    monkeypatch.setenv("SHELL", shutil.which(shell))
    for name in (".profile", ".zprofile"):
        (tmp_path / name).write_text("export A=1; umask 077\n")
    (tmp_path / ".login").write_text("setenv A 1; umask 077\n")
    assert output("echo $A; umask") == "1\n0077\n"


def test_profile_that_exits_is_named_and_done_without(profile, caplog):
    profile("export A=1; exit")
    assert output("echo ${A-none}") == "none\n"
    assert "login shell on this machine ended without running a command" in caplog.text


def test_profile_that_hangs_is_an_outage_and_leaves_no_process(profile, tmp_path):
    profile("sleep 300 & echo $! > ~/pid; wait")
    with pytest.raises(Outage, match="or the account's login shell before it, gave no answer within 3 s"):
        output("true", timeout=3)
    wait_for(lambda: is_gone(int((tmp_path / "pid").read_text())))


def test_login_setup_runs_each_time_with_what_only_a_login_shell_has(profile, tmp_path):
    profile("root=/opt; module() { export LOADED=$root/$2; }; alias ml='module load'")
    assert [output("echo $LOADED", "echo >> ~/runs; ml slurm") for _ in range(2)] == ["/opt/slurm\n"] * 2
    assert (tmp_path / "runs").read_text() == "\n\n"


def test_login_setup_that_fails_shows_its_own_words(profile):
    with pytest.raises(InvalidInput, match=r"login_setup failed .* 127\. .*modul: command not found") as error:
        output("true", "modul load slurm")
    assert isinstance(error.value, Outage)
    with pytest.raises(InvalidInput, match="exit code 1"):
        output("true", "false")
    answer = asyncio.run(LocalTransport("echo no such module; true").run(["absent"]))
    assert answer.was_not_found
    assert "no such module" in answer.err


def test_variables_in_work_dir_have_the_logins_values_and_all_else_stays_text(profile, tmp_path):
    profile("export SCRATCH=~/'a $b' RELATIVE=a")
    assert work_dir("$SCRATCH/${UID}x/$(id)/$") == f"{tmp_path}/a $b/{os.getuid()}x/$(id)/$"
    with pytest.raises(InvalidInput, match=r"work_dir ~/\$SCRACH has \$SCRACH, which a login on .* does not set"):
        work_dir("~/$SCRACH")
    (tmp_path / "$plain").mkdir()
    assert work_dir("~/$plain") == f"{tmp_path}/$plain"
    with pytest.raises(InvalidInput, match="is 'a/b' on this machine, and must start with /"):
        work_dir("$RELATIVE/b")
