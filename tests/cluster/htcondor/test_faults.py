"""Sites that are noisy, full, down or particular about who we are."""

import asyncio
import shlex
from dataclasses import replace

import pytest

from airflow_provider_batch._model.errors import AccessDenied, InvalidInput, Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.status import Hold, State
from airflow_provider_batch._schedulers.htcondor import bindings as bindings_client
from tests.cluster.htcondor.pool import Pool, bindings
from tests.testbed.waiting import wait_for

CLIENTS = pytest.mark.parametrize("client", ["cli", "bindings"])


def connect(site, client, **extra):
    return Pool(site, client=client, **({"pool": site.collector} if client == "bindings" else {}), **extra)


def wrapping(site, **scripts):
    """A connection on which each of these tools is a site's script. In it, ``real`` is the tool."""
    directory = site.directory()
    for tool, script in scripts.items():
        (directory / tool).write_text(f'#!/bin/bash\nreal() {{ PATH=${{PATH#*:}} {tool} "$@"; }}\n{script}\n')
        (directory / tool).chmod(0o755)
    return Pool(site, login_setup=f"PATH={directory}:$PATH")


def test_banners_around_the_answers_change_nothing(site):
    noisy = 'echo "quota 82% of 500 GB used"; echo "ERROR: busy, retrying" >&2; real "$@" && echo bye'
    with wrapping(site, condor_submit=noisy, condor_q=noisy, condor_history=noisy, condor_rm=noisy) as pool:
        handle = pool.submit("true", size=2)
        assert [status.hold for status in pool.statuses(handle)] == [Hold.SUBMITTED] * 2
        assert [result.ok for result in pool.cancel([handle], "done")] == [True] * 2
        assert [status.state for status in pool.wait(handle)] == [State.CANCELLED] * 2


@pytest.mark.parametrize(
    "ending", ["echo 'ERROR: Failed to commit job submission into the queue.' >&2; exit 1", "exit 0"]
)
def test_lost_reply_is_an_outage_and_the_job_is_found_by_its_key(site, ending):
    with wrapping(site, condor_submit=f'real "$@" >/dev/null; {ending}') as pool:
        rendered = pool.prepare("true")
        with pytest.raises(Outage):
            pool.submit_held(rendered)
        [found] = pool.find(rendered.submission.key)
        assert pool.status(found).hold is Hold.SUBMITTED


def test_limits_of_the_schedd_are_told_apart(site):
    rule = {"SUBMIT_REQUIREMENT_NAMES": "Small", "SUBMIT_REQUIREMENT_Small": "RequestCpus < 5"}
    rule["SUBMIT_REQUIREMENT_Small_REASON"] = '"at most 4 CPUs"'
    room = len(site.user("condor_q", "-af", "ProcId").stdout.split()) + 2
    limits = site.condor_conf(MAX_JOBS_PER_OWNER=room, MAX_JOBS_PER_SUBMISSION=room + 5, **rule)
    with limits, connect(site, "cli") as cli, connect(site, "bindings") as native:
        for pool in (cli, native):
            assert pool.max_array_size() == room + 5
            with pytest.raises(SubmitRefused, match="at most 4 CPUs") as refusal:
                pool.submit("true", cpus=5)
            assert refusal.value.permanent
        for pool in (cli, native):
            with pytest.raises(QueueFull, match="MAX_JOBS_PER_OWNER"):
                pool.submit("true", size=room + 1)


def test_stopped_schedd_is_an_outage_and_never_an_empty_answer(site):
    with connect(site, "cli") as cli, connect(site, "bindings") as native:
        handle = native.submit("true")
        with site.stopped("schedd"):
            for pool in (cli, native):
                for call in (pool.version, lambda: pool.query([handle]), lambda: pool.cancel([handle], "x")):  # noqa: B023
                    with pytest.raises(Outage) as outage:
                        call()
                    assert not isinstance(outage.value, AccessDenied)
                with pytest.raises(SubmitRefused) as refusal:
                    pool.submit("true")
                assert not refusal.value.permanent
        wait_for(lambda: site.user("condor_status", "-schedd", "-af", "Name").stdout)
        assert cli.status(handle).hold is native.status(handle).hold is Hold.SUBMITTED


def test_frozen_schedd_does_not_stall_the_event_loop(site, monkeypatch):
    with Pool(site, **bindings(site)) as pool:
        handle = pool.submit("true")
        monkeypatch.setattr(bindings_client, "DEFAULT_TIMEOUT", 0.5)

        async def turns_while_waiting():
            call, turns = asyncio.ensure_future(pool.scheduler.history([handle])), 0
            while not call.done():
                await asyncio.sleep(0)
                turns += 1
            return turns, call.exception()

        with site.frozen("schedd"):
            turns, error = pool.run(turns_while_waiting())
        monkeypatch.undo()
        assert turns > 100
        assert isinstance(error, Outage)
        assert pool.status(handle).hold is Hold.SUBMITTED


@pytest.fixture(scope="module")
def other_token(site):
    site.root("sh", "-c", "id other || useradd -m other")
    return site.root("condor_token_create", "-identity", "other@site").stdout.strip()


@CLIENTS
def test_connections_keep_their_own_identities(site, client, other_token):
    job = {
        "source": "executable = /bin/true\ntransfer_executable = false\noutput = /dev/null\nerror = /dev/null\nqueue"
    }
    with connect(site, client, token=site.token) as ours, connect(site, client, token=other_token) as theirs:
        handles = [pool.submit(**job) for pool in (ours, theirs, ours)]
        owners = [site.user("condor_q", "-all", each.job_id, "-af", "Owner").stdout.strip() for each in handles]
        assert owners == ["batch", "other", "batch"]
        foreign = ours.scheduler.handle_for(handles[1].job_id)
        assert list(ours.query([foreign]).statuses[0]) == [*handles[1].members]
        assert ours.find(handles[1].key) == []
        with connect(site, client, token=other_token) as later:  # as a new process, which has no session yet
            later.query([foreign])
            assert [found.job_id for found in later.find(handles[1].key)] == [handles[1].job_id]
        assert [result.ok for result in ours.cancel(handles[:2], "mine")] == [True, False]
        assert [result.ok for result in ours.edit(handles[1:], replace(ours.status(handles[2]).requested, cpus=2))] == [
            False,
            True,
        ]
        assert not list(ours.root.glob(".token*"))


@CLIENTS
def test_rejected_token_is_named_and_token_command_replaces_it(site, client, tmp_path):
    rejected = site.token[:-8] + "A" * 8
    with connect(site, client, token=rejected) as pool:
        rendered = pool.prepare("true")
        pool.has_submitted = False
        with pytest.raises(AccessDenied) as denial:
            pool.submit_held(rendered)
        assert rejected not in str(denial.value)
    (tmp_path / "token").write_text(site.token)
    command = f"cd {shlex.quote(str(tmp_path))}; echo >> calls; cat token"
    with connect(site, client, token=rejected, token_command=command) as pool:
        assert pool.status(pool.submit("true")).hold is Hold.SUBMITTED
    assert (tmp_path / "calls").read_text() == "\n"


def test_job_stays_with_its_schedd_when_the_default_changes(site):
    spool = "/var/spool/condor/second"
    site.root("install", "-d", "-o", "condor", spool)
    settings = {
        "SCHEDD_NAME": "second@localhost",
        "SEC_USE_FAMILY_SESSION": "false",
        "SPOOL": spool,
        "HISTORY": f"{spool}/history",
        "SCHEDD_ADDRESS_FILE": f"{spool}/address",
        "SCHEDD_DAEMON_AD_FILE": f"{spool}/ad",
        "SCHEDD_LOG": "/var/log/condor/SecondLog",
    }
    with Pool(site) as first:
        here = first.submit("true")
        settings["SCHEDD_CLUSTER_INITIAL_VALUE"] = here.job_id
        site.root("sh", "-c", f"rm -f {spool}/job_queue.log")
        variables = [f"_CONDOR_{name}={value}" for name, value in settings.items()]
        start = "condor_schedd -f </dev/null >/dev/null 2>&1 & echo $!"
        pid = site.root("env", *variables, "sh", "-c", start).stdout.strip()
        try:
            wait_for(lambda: "second@" in site.user("condor_status", "-schedd", "-af", "Name").stdout)
            with Pool(site, login_setup="export _CONDOR_SCHEDD_HOST=second@localhost") as second:
                there, twin = second.submit("true"), second.submit("true")
                assert (there.cluster, there.members) == ("second@localhost", here.members)
                first.cancel([there], "by its handle")
                assert first.wait(there)[0].state is State.CANCELLED
                assert [first.status(each).hold for each in (here, twin)] == [Hold.SUBMITTED] * 2
                second.cancel([here], "by its handle")
                assert second.wait(here)[0].state is State.CANCELLED
            with connect(site, "bindings") as undecided, pytest.raises(InvalidInput, match="several schedds"):
                undecided.version()
            with connect(site, "bindings", schedd="second@localhost") as named:
                assert named.submit("true").cluster == "second@localhost"
        finally:
            site.root("kill", "-QUIT", pid)
            wait_for(lambda: "second@" not in site.user("condor_status", "-schedd", "-af", "Name").stdout)


@pytest.mark.parametrize(
    ("script", "words"),
    [("echo 'Error: unrecognized argument -allusers' >&2; exit 1", "unrecognized argument"), ("real", "other columns")],
)
def test_sites_condor_q_that_cannot_follow_jobs_fails_the_test_and_the_submission(site, cli, script, words):
    with wrapping(site, condor_q=script) as pool:
        with pytest.raises(Outage, match=words):
            pool.version()
        rendered = pool.prepare("true")
        pool.has_submitted = False
        with pytest.raises(SubmitRefused, match=words):
            pool.submit_held(rendered)
    assert cli.find(rendered.submission.key) == []


@pytest.mark.parametrize("tool", ["condor_submit", "condor_release", "condor_history"])
def test_version_tries_the_other_tools_too(site, tool):
    with (
        wrapping(site, **{tool: "echo 'ask the helpdesk' >&2; exit 1"}) as pool,
        pytest.raises(Outage, match="helpdesk"),
    ):
        pool.version()


def test_release_that_is_too_old_is_named(site):
    old = wrapping(site, condor_version="echo '$CondorVersion: 9.0.17 Oct 04 2022 $'")
    with old, pytest.raises(InvalidInput, match=r"HTCondor 9\.0\.17, which is too old.* 10\.0"):
        old.version()
