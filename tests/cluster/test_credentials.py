"""X.509 proxies on a real HTCondor pool."""

import contextlib
import os
import shlex
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from airflow_provider_batch import BatchHook, SubmitRefused
from tests.testbed.authority import HOUR, authority
from tests.testbed.backend import on
from tests.testbed.waiting import printed_so_far, wait_for

CA = authority()
IDLE = {"requirements": "false"}


class Identity:
    """A connection with a proxy. Its proxy_command hands out what ``offer`` was given, and counts those runs."""

    def __init__(self, backend, name, life=HOUR, age=0, **extra):
        self._backend, self.user = backend, CA.user(name)
        self.path, self._next = backend.directory / f"{name}.proxy", backend.directory / f"{name}.next"
        self.first = self.put(self.user.proxy(life, age=age))
        offered = shlex.quote(str(self._next))
        command = f'cat {offered} > "$X509_USER_PROXY" && echo >> {offered}.runs'
        self.hook = BatchHook(backend.connect(x509_proxy=str(self.path), proxy_command=command, **extra))

    def put(self, proxy, path=None):
        new = self.path.with_suffix(".new")
        new.write_bytes(proxy.pem)
        new.chmod(0o600)
        os.chown(new, self._backend.directory.stat().st_uid, -1)
        new.replace(path or self.path)
        return proxy

    def offer(self, life=12 * HOUR):
        return self.put(self.user.proxy(life), self._next)

    @property
    def runs(self):
        runs = self._next.with_suffix(".next.runs")
        return len(runs.read_text()) if runs.exists() else 0

    def submit(self, command, **arguments):
        return self._backend.submit(command, hook=self.hook, **arguments)


def attribute(backend, handle, name="x509UserProxyExpiration"):
    return backend.site.user("condor_q", handle["job_id"], "-af", name).stdout.strip()


def until_it_reads(expected, gate):
    """A job that succeeds once its proxy has one of the lines in this file."""
    return f'{gate.command}; until grep -qFf {expected} "$X509_USER_PROXY"; do sleep 0.5; done'


def expect(proxy, expected):
    with expected.open("a") as lines:
        print(proxy.certificate.decode().splitlines()[-3], file=lines)
    return proxy


def held_for_its_proxy(proxy):
    return {
        **IDLE,
        "periodic_hold": f"x509UserProxyExpiration <= {proxy.expires}",
        "periodic_hold_reason": '"Proxy has expired"',
    }


@pytest.mark.parametrize(
    ("backend", "extra"),
    [("htcondor-ssh", {}), ("htcondor", {"file_transfer": True}), ("htcondor-bindings", {"spool": True})],
    indirect=["backend"],
    ids=["shared files", "file transfer", "spool"],
)
def test_renewal_on_demand_reaches_running_and_held_jobs_of_that_identity_alone(backend, extra, capfd):
    backend.monkeypatch.setenv("_CONDOR_DELEGATE_JOB_GSI_CREDENTIALS", "False")  # Debian's schedd takes only copies
    ours, theirs, gate = Identity(backend, "ours", **extra), Identity(backend, "theirs", **extra), backend.gate()
    gate.open()
    new = expect(ours.offer(), expected := backend.directory / "expected")
    running = ours.submit(until_it_reads(expected, gate))
    held, other = ours.submit("true", options=held_for_its_proxy(ours.first)), theirs.submit("true", options=IDLE)
    gate.wait_started()
    assert backend.wait_state(held, "held").hold == "credential"
    assert timedelta(minutes=50) < ours.hook.credential_life() <= timedelta(hours=1)

    results = ours.hook.renew_proxy([running, held["job_id"], other, "no id"])

    assert [each.ok for each in results] == [True, True, False, False], results
    assert "another proxy" in results[2].detail
    assert (ours.path.read_bytes(), stat.S_IMODE(ours.path.stat().st_mode)) == (new.pem, 0o600)
    assert [attribute(backend, each) for each in (held, other)] == [str(new.expires), str(theirs.first.expires)]
    subjects = [attribute(backend, each, "x509userproxysubject") for each in (held, other)]
    assert subjects == ["/O=Testbed/CN=ours", "/O=Testbed/CN=theirs"]
    assert ours.hook.status([held])[0].state == "queued"
    assert (ours.runs, theirs.runs) == (1, 0)
    # A shadow and a starter that call each other at once both time out, and HTCondor drops that update.
    for hours in range(13, 18):
        with contextlib.suppress(TimeoutError):
            ours.hook.wait([running], timeout=70)
            break
        expect(ours.offer(hours * HOUR), expected)
        ours.hook.renew_proxy([running])
    assert (ours.hook.status([running])[0].state, gate.starts) == ("succeeded", 1)
    assert new.key_pem.decode().splitlines()[1] not in "".join(capfd.readouterr())


@on("htcondor")
def test_waiters_warn_while_renewal_fails_and_then_renew_once_and_release(backend, capfd):
    identity = Identity(backend, "ours")
    options = {
        **held_for_its_proxy(identity.first),
        "requirements": f"x509UserProxyExpiration > {identity.first.expires}",
    }
    handles = [identity.submit("true", options=options) for _ in range(2)]
    aged = identity.put(identity.user.proxy(30, age=HOUR))

    def warnings():
        return printed_so_far().count("PROXY RENEWAL FAILED. proxy_command failed with exit code 1")

    for handle in handles:
        backend.wait_state(handle, "held")
    with ThreadPoolExecutor() as threads:  # each wait has a site of its own, as another process would
        waits = [threads.submit(identity.hook.wait, [handle], timeout=150) for handle in handles]
        wait_for(lambda: warnings() >= 2)
        assert identity.path.read_bytes() == aged.pem
        new = identity.offer()
    assert [each.result()[0].state for each in waits] == ["succeeded"] * 2
    assert identity.path.read_bytes() == new.pem
    assert identity.runs == 1


@on("htcondor")
def test_expired_proxy_is_renewed_before_a_submit_or_else_nothing_is_submitted(backend):
    identity = Identity(backend, "ours", life=-60, age=HOUR)
    with pytest.raises(SubmitRefused, match=r"proxy_command failed .* has expired"):
        identity.submit("true")
    assert identity.hook.credential_life() == timedelta(0)
    new = identity.offer()
    assert attribute(backend, identity.submit("true", options=IDLE)) == str(new.expires)
    assert backend.hook.credential_life() is None
