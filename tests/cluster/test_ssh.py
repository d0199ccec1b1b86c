"""The SSH transport against a real sshd."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._model.errors import AccessDenied, Outage
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._transport import connect, ssh_master
from airflow_provider_batch._transport.ssh import MAX_CHANNELS
from tests.testbed.mounts import mounted
from tests.testbed.waiting import wait_for


@pytest.fixture
def settings(site):
    """Makes settings that share no login with any others."""

    def settings(password=None, **extra):
        own = site.connection("slurm", ssh=True, work_dir="/unused", ssh_options=[f"SetEnv=ID={uuid.uuid4()}"])
        return Settings.parse(own.pop("extra") | extra, conn_id="hpc", password=password, **own)

    return settings


def run(settings, *argv, **options):
    return asyncio.run(connect(settings).run(argv or ["whoami"], **options)).out.strip()


def test_many_clients_share_one_login_on_a_strict_server(site, settings):
    async def crowd(shared):
        return await asyncio.gather(*(connect(shared).run(["echo", str(number)]) for number in range(15)))

    with site.sshd_config(MaxSessions=2, MaxStartups=3):
        before = site.ssh_logins()
        assert [int(answer.out) for answer in asyncio.run(crowd(settings()))] == list(range(15))
        assert site.ssh_logins() == before + 1


def test_noisy_bashrc_that_reads_stdin_changes_no_answer(site, settings):
    bashrc = site.path("/home/batch/.bashrc")
    original = bashrc.read_text()
    habits = "printf() { :; }; read() { :; }; export -f printf read; set -Cu; export SHELLOPTS POSIXLY_CORRECT=1\n"
    try:
        bashrc.write_text("printf 'no newline'; echo quota >&2; read -r answer; export RC=read\n" + habits)
        assert run(settings(login_setup="export A=1"), "sh", "-c", "echo $RC $A; cat", stdin=b"in") == "read 1\nin"
    finally:
        bashrc.write_text(original)


def test_bad_keys_fail_by_name(settings, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "other"], check=True)
    with pytest.raises(AccessDenied, match=r"host key of 127\.0\.0\.1 is unknown"):
        run(settings(known_hosts="/dev/null"))
    with pytest.raises(AccessDenied, match="rejected the SSH credential of connection 'hpc'"):
        run(settings(key_file=str(tmp_path / "other")))
    with pytest.raises(AccessDenied, match=r"key_file .*/absent of connection 'hpc' is not on this Airflow host"):
        run(settings(key_file=str(tmp_path / "absent")))


def test_key_with_a_passphrase_and_known_hosts_given_as_text(site, settings, tmp_path):
    key = tmp_path / "key"
    shutil.copy(site.ssh.key, key)
    subprocess.run(["ssh-keygen", "-q", "-p", "-P", "", "-N", "it's $ecret", "-f", key], check=True)
    texts = {"private_key": key.read_text().replace("\n", "\r\n"), "known_hosts": site.ssh.known_hosts.read_text()}
    assert run(settings("it's $ecret", key_file=None, **texts)) == "batch"


def test_users_own_control_path_is_used_and_opened_again_when_closed(site, settings, tmp_path):
    own = settings(ssh_options=[f"ControlPath={tmp_path}/s"])
    for _ in range(2):
        assert run(own) == "batch"
        subprocess.run(["ssh", "-S", tmp_path / "s", "-O", "exit", site.ssh.host], check=True)
        wait_for(lambda: not (tmp_path / "s").exists())


def test_whatever_hangs_is_an_outage_and_does_not_live_on(site, settings):
    async def hang(own, script):
        with pytest.raises(Outage, match="no answer within 2 s"):
            await connect(own).run(["sh", "-c", script], timeout=2)

    async def all_at_once(plain):
        deaf, stopped = "(trap '' TERM; sleep 4321) & wait", "sleep 4321 & kill -STOP $! $$"
        hanging = [hang(plain, script) for script in ("exec sleep 4321", deaf, stopped, "sleep 4321 >/dev/null &")]
        await asyncio.gather(*hanging, hang(settings(login_setup="sleep 4321"), "true"))

    def sleepers():
        return site.root("pgrep", "-xf", "sleep 4321", check=False).stdout.split()

    asyncio.run(all_at_once(settings()))
    with site.profile("sleep 4321"):
        asyncio.run(hang(settings(), "true"))
    assert sleepers()
    wait_for(lambda: not sleepers(), timeout=20)


def test_wait_for_a_channel_does_not_count_against_a_short_time_limit(settings):
    async def crowd(shared):
        others = [asyncio.create_task(connect(shared).run(["sleep", "4"])) for _ in range(MAX_CHANNELS)]
        await asyncio.sleep(1)
        answer = await connect(shared).run(["echo", "in time"], timeout=1.5)
        await asyncio.gather(*others)
        return answer.out

    shared = settings()
    assert run(shared) == "batch"
    assert asyncio.run(crowd(shared)) == "in time\n"


@pytest.mark.parametrize("options", ["size=64k", "size=64k,nr_inodes=16"])
def test_full_or_removed_temporary_directory_is_an_outage_that_heals(site, settings, monkeypatch, options):
    with tempfile.TemporaryDirectory(dir="/tmp") as short_path, mounted(Path(short_path), options) as disk:
        monkeypatch.setattr(ssh_master, "_runtime_directory", lambda: disk / "own")
        transport = connect(settings(key_file=None, private_key=site.ssh.key.read_text()))
        assert asyncio.run(transport.run(["true"])).returncode == 0
        shutil.rmtree(disk / "own")
        subprocess.run("for n in $(seq 20); do head -c 64k /dev/zero > $n; done", shell=True, cwd=disk, check=False)
        with pytest.raises(Outage, match=r"SSH needs .*/own on this Airflow host.*No space left on device"):
            asyncio.run(transport.run(["true"]))
        subprocess.run("rm -r ./*", shell=True, cwd=disk, check=True)
        assert asyncio.run(transport.run(["true"])).returncode == 0


def test_key_that_cannot_be_read_says_why(site, settings, tmp_path):
    text, locked = site.ssh.key.read_text(), tmp_path / "locked"
    shutil.copy(site.ssh.key, locked)
    subprocess.run(["ssh-keygen", "-q", "-p", "-P", "", "-N", "secret", "-f", locked], check=True)
    faults = {
        text.replace("\n", " "): "line breaks have been lost",
        text.replace("\n", "\\n"): "line breaks have become the two characters",
        text[:200]: "its end is missing",
        site.ssh.key.with_suffix(".pub").read_text(): "public half",
        str(site.ssh.key): "belongs in key_file",
        locked.read_text(): "has a passphrase",
        "garbage": "ssh-keygen says",
    }
    for key, why in faults.items():
        with pytest.raises(AccessDenied, match=f"private_key of connection 'hpc' cannot be read: .*{why}") as denial:
            run(settings(key_file=None, private_key=key))
        assert text.splitlines()[2] not in str(denial.value)
    with pytest.raises(AccessDenied, match=r"key_file .* cannot be read: it has a passphrase"):
        run(settings("mistaken", key_file=str(locked)))
    locked.chmod(0o644)
    with pytest.raises(AccessDenied, match=r"key_file .* cannot be read: .*bad permissions"):
        run(settings("secret", key_file=str(locked)))


def test_exit_code_124_is_the_commands_own(settings):
    assert asyncio.run(connect(settings()).run(["sh", "-c", "exit 124"])).returncode == 124


def test_password_login(site, settings, tmp_path, monkeypatch):
    """Before 8.4, OpenSSH does not know SSH_ASKPASS_REQUIRE."""
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nunset SSH_ASKPASS_REQUIRE; exec {shutil.which("ssh")} "$@"\n')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.delenv("DISPLAY", raising=False)
    site.root("chpasswd", input="batch:it's $écret\n")
    try:
        with site.sshd_config(PasswordAuthentication="yes", PubkeyAuthentication="no"):
            assert run(settings("it's $écret", key_file=None)) == "batch"
            with pytest.raises(AccessDenied, match="rejected the SSH credential") as denial:
                run(settings("mistaken", key_file=None))
            assert "mistaken" not in str(denial.value)
            monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
            assert run(settings("it's $écret", key_file=None)) == "batch"
    finally:
        site.root("usermod", "-p", "*", "batch")


def test_login_is_borrowed_from_an_ssh_connection(site, monkeypatch):
    extra = {"private_key": site.ssh.key.read_text(), "host_key": site.ssh.known_hosts.read_text().split(" ", 1)[1]}
    lender = {"conn_type": "ssh", "host": site.ssh.host, "port": site.ssh.port, "login": site.ssh.user, "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_LENDER", json.dumps(lender))
    monkeypatch.setenv("AIRFLOW_CONN_BORROWER", json.dumps({"conn_type": "slurm", "extra": {"ssh_conn_id": "lender"}}))
    assert run(load_settings("borrower")) == "batch"


@pytest.mark.parametrize("is_streamed", [False, True])
def test_killed_master_costs_one_login_and_no_data(site, settings, tmp_path, is_streamed):
    own = settings(ssh_options=[f"ControlPath={tmp_path}/s"])
    assert run(own) == "batch"
    check = subprocess.run(["ssh", "-S", tmp_path / "s", "-O", "check", site.ssh.host], capture_output=True, check=True)
    os.kill(int(re.search(rb"pid=(\d+)", check.stderr)[1]), signal.SIGKILL)
    wait_for(lambda: subprocess.run(check.args, capture_output=True, check=False).returncode)
    before, received = site.ssh_logins(), []
    if is_streamed:
        asyncio.run(connect(own).stream(["cat"], source=[b"one ", b"two"], sink=received.append))
    else:
        received.append(run(own, "cat", stdin=b"one two").encode())
    assert (b"".join(received), site.ssh_logins()) == (b"one two", before + 1)
    subprocess.run(["ssh", "-S", tmp_path / "s", "-O", "exit", site.ssh.host], check=True)


def test_proxy_jump_logs_in_once_to_each_host(site, settings, tmp_path, monkeypatch):
    """ssh gives a jump host only what a configuration file says, and reads none from $HOME."""
    login = site.ssh
    (tmp_path / "config").write_text(
        f"Host gateway\nHostName {login.host}\nPort {login.port}\nUser {login.user}\n"
        f"IdentityFile {login.key}\nUserKnownHostsFile {login.known_hosts}\n"
    )
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/config "$@"\n')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    jumping, before = settings(ssh_options=["ProxyJump=gateway", f"SetEnv=ID={uuid.uuid4()}"]), site.ssh_logins()
    assert [run(jumping), run(jumping)] == ["batch"] * 2
    assert site.ssh_logins() == before + 2


def test_separate_processes_share_one_login(site, settings):
    program = (
        "import asyncio, json, sys\n"
        "from airflow_provider_batch._model.settings import Settings\n"
        "from airflow_provider_batch._transport import connect\n"
        "print(asyncio.run(connect(Settings(**json.loads(sys.argv[1]))).run(['whoami'])).out)"
    )
    argv = [sys.executable, "-c", program, settings().model_dump_json(exclude_defaults=True)]
    before = site.ssh_logins()
    processes = [subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [process.communicate()[0].strip() for process in processes] == ["batch"] * 3
    assert site.ssh_logins() == before + 1
