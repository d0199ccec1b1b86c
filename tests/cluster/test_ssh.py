"""The SSH transport against a real sshd."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid

import pytest

from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._model.errors import AccessDenied, Outage
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._transport import connect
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
    try:
        bashrc.write_text("printf 'no newline'; echo quota >&2; read -r answer; export RC=read\n")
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


def test_timed_out_command_does_not_live_on(site, settings):
    with pytest.raises(Outage, match="no answer within 2 s"):
        run(settings(), "sleep", "4321", timeout=2)
    wait_for(lambda: site.root("pgrep", "-xf", "sleep 4321", check=False).returncode)


def test_exit_code_124_is_the_commands_own(settings):
    assert asyncio.run(connect(settings()).run(["sh", "-c", "exit 124"])).returncode == 124


def test_password_login(site, settings):
    site.root("chpasswd", input="batch:it's $écret\n")
    try:
        with site.sshd_config(PasswordAuthentication="yes", PubkeyAuthentication="no"):
            assert run(settings("it's $écret", key_file=None)) == "batch"
            with pytest.raises(AccessDenied, match="rejected the SSH credential") as denial:
                run(settings("mistaken", key_file=None))
            assert "mistaken" not in str(denial.value)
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
