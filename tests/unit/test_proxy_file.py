"""Replacing a proxy: what is checked first, and what a failure leaves. No scheduler is needed for that."""

import asyncio
import logging
import os
import stat
from datetime import timedelta

import pytest

from airflow_provider_batch import InvalidInput
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._site import proxy as credentials
from airflow_provider_batch._site.site import Site
from tests.testbed.authority import HOUR, authority

LOG = logging.getLogger("proxy")
GROUP = "/cms/Role=production/Capability=NULL"
CA = authority()
USER = CA.user("ours")
OLD, NEW = USER.proxy(HOUR, age=11 * HOUR, voms=GROUP), USER.proxy(voms=GROUP)
COPY = 'echo >> runs; cp next "$X509_USER_PROXY"; chmod 644 "$X509_USER_PROXY"'


@pytest.fixture
def proxy(tmp_path):
    (path := tmp_path / "it's a $proxy").write_bytes(OLD.pem)
    return path


def site_with(proxy, command=COPY, offered=NEW.pem):
    (proxy.parent / "next").write_bytes(offered)
    extra = {"work_dir": str(proxy.parent / "work"), "x509_proxy": str(proxy), "poll_interval": 0.1}
    extra["proxy_command"] = command and f"cd {proxy.parent}; {command}"
    return Site(Settings.parse(extra, conn_id="grid", conn_type="htcondor"))


@pytest.mark.parametrize(
    ("command", "offered", "why"),
    [
        ("echo no server >&2; cat next; cat next >&2; exit 4", NEW.pem, "exit code 4. no server. The proxy"),
        ("true", b"", "left no proxy"),
        (COPY, NEW.pem[:500], "left no proxy"),
        (COPY, NEW.chain, "lacks the private key"),
        (COPY, NEW.certificate + OLD.key_pem + USER.chain, "lacks the private key"),
        (COPY, CA.user("theirs").proxy(voms=GROUP).pem, "is that of CN=theirs,O=Testbed, not of CN=ours"),
        (COPY, USER.proxy(voms="/cms/Role=NULL/Capability=NULL").pem, f"not {GROUP}"),
        (COPY, OLD.pem, "expires no later"),
        (COPY, USER.proxy(-60, age=HOUR, voms=GROUP).pem, "made has expired"),
    ],
    ids=["fails", "no file", "cut short", "no key", "other key", "other user", "other group", "same", "expired"],
)
def test_failed_renewal_warns_and_leaves_the_old_proxy(proxy, caplog, command, offered, why):
    asyncio.run(credentials.check_before_submit(site_with(proxy, command, offered), None, LOG))
    assert "PROXY RENEWAL FAILED" in caplog.text
    assert why in caplog.text
    assert not [line for line in NEW.key_pem.decode().splitlines() if line in caplog.text]
    assert proxy.read_bytes() == OLD.pem
    assert not list(proxy.parent.glob("*.renewing"))


def test_many_who_find_the_proxy_due_renew_it_once(proxy):
    async def renew():
        await asyncio.gather(*(credentials.check_before_submit(site_with(proxy), None, LOG) for _ in range(4)))

    asyncio.run(renew())
    assert (proxy.read_bytes(), stat.S_IMODE(proxy.stat().st_mode)) == (NEW.pem, 0o600)
    assert (proxy.parent / "runs").read_text() == "\n"


def test_lock_of_a_process_that_died_is_taken_over(proxy):
    (lock := proxy.with_name(f"{proxy.name}.renewing")).mkdir()
    os.utime(lock, (0, 0))
    asyncio.run(credentials.check_before_submit(site_with(proxy), None, LOG))
    assert proxy.read_bytes() == NEW.pem


def test_first_proxy_is_made_when_there_is_none_and_may_be_a_proxy_of_a_proxy(proxy):
    proxy.unlink()
    asyncio.run(credentials.check_before_submit(site_with(proxy, offered=OLD.proxy(voms=GROUP).pem), None, LOG))
    site = site_with(proxy)
    assert timedelta(0) < asyncio.run(credentials.life(site)) <= timedelta(hours=1)  # the shortest in its chain
    assert asyncio.run(credentials.renew_now(site, LOG))[1] is None


def test_proxy_that_nothing_renews_is_compared_with_the_walltime(proxy, caplog):
    proxy.write_bytes(NEW.pem)
    for hours in (11, 13):
        asyncio.run(credentials.check_before_submit(site_with(proxy, None), timedelta(hours=hours), LOG))
    assert caplog.text.count("less than the job's walltime") == 1


@pytest.mark.parametrize(
    ("conn_type", "extra", "why"),
    [
        ("htcondor", {"proxy_command": "true"}, "proxy_command needs x509_proxy"),
        ("htcondor", {"x509_proxy": "proxy.pem"}, "x509_proxy: must be the path of a file"),
        ("batch_local", {"x509_proxy": "/p"}, "Local jobs cannot have an x509_proxy"),
    ],
)
def test_extras_that_cannot_work_are_refused(conn_type, extra, why):
    with pytest.raises(InvalidInput, match=why):
        asyncio.run(credentials.life(Site(Settings.parse(extra, conn_id="c", conn_type=conn_type))))
