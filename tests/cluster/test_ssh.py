"""The SSH transport against a real sshd."""

import asyncio
import shutil
import subprocess
import uuid

import pytest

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
