from dataclasses import replace
from pathlib import Path

import pytest

from airflow_provider_batch._model.errors import Outage, SubmitRefused
from airflow_provider_batch._schedulers.slurm import cli
from tests.testbed.waiting import wait_for

HOG = ["/usr/bin/python3", "-c", "import time; held = b'x' * 200_000_000; time.sleep(60)"]


def outcome(status):
    return status.state, status.cause, status.exit_code, status.signal


def test_queue_and_history_agree_on_each_outcome(client):
    expected = {
        client.start("true"): ("succeeded", None, 0, None),
        client.start("exit 3"): ("failed", "exit", 3, None),
        client.start("exit 128"): ("failed", "exit", 128, None),
        client.start("exit 137"): ("failed", "exit", 137, None),
        client.start("kill -9 $$"): ("failed", "signal", None, 9),
        client.start("true", options={"output": "/proc/no/log"}): ("failed", "launch", None, 53),
        client.start("srun sh -c 'kill -USR1 $$'; true"): ("succeeded", None, 0, None),
    }
    hog = client.start(HOG, memory="50M")
    ended = client.ended(*expected)
    assert list(map(outcome, ended)) == list(expected.values())
    assert "a step ended with" in ended[-1].reason
    assert list(map(outcome, client.recorded(*expected))) == list(expected.values())

    [killed] = client.until(lambda status: status.usage.peak_memory, hog)
    assert (killed.cause, killed.usage.node, killed.requested.memory) == ("out_of_memory", "localhost", 50)
    assert killed.usage.peak_memory > 50 * 2**20
    unexplained = replace(killed, cause="signal")
    assert client.scheduler.explain(unexplained, Path(killed.stderr).read_text()).cause == "out_of_memory"


def test_waiting_that_never_ends_is_a_hold(client):
    failing = client.held("exit 1")
    handles = [
        client.start("true", partition="short", walltime="2h"),
        client.start("true", walltime="10m", options={"qos": "five_minutes_pending"}),
        client.start("true", options={"dependency": f"afterok:{failing.job_id}"}),
        client.start("true", partition="closed"),
        client.start("true", memory="1T"),
    ]
    client.release([failing])
    statuses = client.until(lambda status: status.reason not in ("", "Dependency"), *handles)
    assert [(status.state, status.hold, status.reason.partition(":")[0]) for status in statuses] == [
        ("held", "other", "PartitionTimeLimit"),
        ("held", "other", "QOSMaxWallDurationPerJobLimit"),
        ("held", "permanent", "DependencyNeverSatisfied"),
        ("queued", None, "PartitionDown"),
        ("held", "permanent", "BadConstraints"),
    ]


def test_one_request_covers_all_jobs_whatever_other_jobs_say(slurm, site):
    handles = [slurm.held("true"), slurm.held("true", size=1000)]
    forged = f"x\n{handles[0].job_id}|COMPLETED\x1f~|\n"
    site.user("sbatch", "--hold", f"--comment={forged}", f"--job-name={forged}", "--wrap=true")
    before = site.slurm_rpcs()
    statuses = slurm.statuses(*handles)
    made = {name: count - before.get(name, 0) for name, count in site.slurm_rpcs().items() if "JOB" in name}
    assert {name: count for name, count in made.items() if count} == {"REQUEST_JOB_USER_INFO": 1}
    assert [status.state for status in statuses] == ["held"] * 1001


def test_many_submissions_are_each_found(client):
    handles = [client.held("true") for _ in range(20)]
    assert [status.job_id for status in client.statuses(*handles)] == [handle.job_id for handle in handles]
    assert [found.key for found in client.find("afb1:test:")] == [handle.key for handle in handles]


def test_another_users_job_is_followed_by_its_bare_id(client, site):
    theirs = site.root("sbatch", "--parsable", "--hold", "--output=/tmp/%u-%j.log", "--wrap=true").stdout.strip()
    try:
        unknown, found = client.query([client.scheduler.handle_for(each) for each in ("999999", theirs)]).statuses
        assert (unknown, found[theirs].state, found[theirs].stdout) == ({}, "held", f"/tmp/root-{theirs}.log")
        assert client.query([client.scheduler.handle_for("999999")]).statuses == [{}]
        [refused] = client.cancel([client.scheduler.handle_for(theirs)], "")
        assert (refused.ok, "denied" in refused.detail) == (False, True)
    finally:
        site.root("scancel", theirs)


def test_job_that_has_our_id_but_not_our_key_is_not_ours(client):
    handle = client.start("true")
    client.recorded(handle)
    earlier = replace(handle, key=handle.key[:-12] + "0" * 12)
    assert client.query([earlier]).statuses == client.history([earlier]) == [{}]


def test_job_that_overwrites_its_comment_is_still_ours(slurm):
    handle = slurm.start("scontrol update JobId=$SLURM_JOB_ID Comment=halfway")
    assert slurm.ended(handle)[0].state == slurm.recorded(handle)[0].state == "succeeded"


def test_element_cancelled_before_it_had_a_record_is_cancelled(slurm, site):
    handle = slurm.held("true", size=3)
    site.user("scancel", handle.members[1])
    assert [status.state for status in slurm.statuses(handle)] == ["held", "cancelled", "held"]
    slurm.release([handle])
    slurm.ended(handle)
    assert [status.state for status in slurm.recorded(handle)] == ["succeeded", "cancelled", "succeeded"]


def test_outside_cancel_says_who_did_it(slurm, site):
    handle = slurm.start("sleep 600")
    slurm.until(lambda status: status.state == "running", handle)
    site.root("scancel", handle.job_id)
    [status] = slurm.until(lambda status: "cancelled by uid 0" in status.reason, handle)
    assert outcome(status) == ("cancelled", "removed", None, None)


def test_frozen_accounting_is_asked_once_and_fails_no_query(wrapped, site, tmp_path, monkeypatch):
    monkeypatch.setattr(cli, "BRIEF_TIMEOUT", 8)
    slurm = wrapped(sacct=f'echo >> {tmp_path}/asked; exec $real "$@"')
    handle = slurm.start("exit 3")
    with site.frozen("slurmdbd"):
        assert slurm.ended(handle)[0].exit_code == slurm.statuses(handle)[0].exit_code == 3
    assert (tmp_path / "asked").read_text() == "\n"


def test_stopped_accounting_is_an_outage_and_not_an_empty_history(connect, site):
    clients = [connect(), connect(client="rest", rest_url=site.rest_url, token=site.jwt)]
    handle = clients[0].held("true")
    with site.stopped("slurmdbd"):
        for client in clients:
            with pytest.raises(Outage):
                client.history([handle])
    # The controller reconnects in its own time, and the next test must not find accounting behind.
    clients[0].cancel([handle], "")
    clients[0].recorded(handle)


def test_site_without_accounting_has_outcomes_and_no_history(slurm, site):
    with site.without_accounting():
        handle = slurm.start("exit 3")
        assert slurm.ended(handle)[0].exit_code == 3
        assert slurm.history([handle]) == [{}]


def test_failed_query_is_an_outage_and_not_an_empty_queue(wrapped):
    slurm = wrapped(squeue="echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(Outage, match="Unable to contact"):
        slurm.query([slurm.held("true")])


def test_older_sacct_is_asked_only_for_the_fields_it_has(wrapped):
    lacks = """case $* in *Restarts*) echo 'sacct: error: Invalid field requested: "Restarts"' >&2; exit 1 ;; esac"""
    slurm = wrapped(sacct=f'{lacks}; case $* in *--json*) exit 1 ;; esac; exec $real "$@"')
    handle = slurm.start("exit 137")
    [status] = wait_for(lambda: slurm.history([handle])[0].values())
    assert status.state == "failed"
    assert (status.exit_code, status.reason) == (137, "")
    [without_record] = slurm.history([slurm.scheduler.handle_for(handle.job_id)])[0].values()
    assert (without_record.exit_code, without_record.reason) == (None, "its exit code was 9 or 137") or (
        without_record.exit_code == 137  # where the table has the whole number
    )


def test_usage_of_a_requeued_job_is_the_total_over_its_starts(connect, site):
    clients = [connect(), connect(client="rest", rest_url=site.rest_url, token=site.jwt)]
    handle = clients[0].start("sleep 600")
    clients[0].until(lambda status: status.usage.wall_time and status.usage.wall_time.seconds >= 2, handle)
    site.user("scontrol", "requeue", handle.job_id)
    clients[0].until(lambda status: status.state == "queued", handle)
    clients[0].cancel([handle], "")
    for client in clients:
        [past] = client.recorded(handle)
        assert past.usage.wall_time.seconds >= 2
        assert client.ended(handle)[0].usage.wall_time == past.usage.wall_time


def test_site_that_hides_others_jobs_is_named(slurm, site):
    theirs = site.root("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true").stdout.strip()
    handle = slurm.scheduler.handle_for(theirs)
    try:
        with site.slurm_conf(PrivateData="jobs"):
            assert slurm.query([handle]).statuses == [{}]
            assert "PrivateData=jobs" in slurm.why_unseen(handle)
            assert slurm.why_unseen(slurm.held("true")) is None
    finally:
        site.root("scancel", theirs)


@pytest.mark.parametrize(
    ("squeue", "words"),
    [
        ("echo 'squeue: error: unrecognized arguments: --me' >&2; exit 2", "unrecognized arguments: --me"),
        ("$real", "other columns"),
    ],
)
def test_sites_squeue_that_cannot_follow_jobs_fails_the_test_and_the_submission(wrapped, site, squeue, words):
    slurm, before = wrapped(squeue=squeue), site.live_jobs("slurm")
    with pytest.raises(Outage, match=words):
        slurm.version()
    with pytest.raises(SubmitRefused, match=words) as refusal:
        slurm.held("true")
    assert refusal.value.permanent
    assert set(site.live_jobs("slurm")) <= set(before)


@pytest.mark.parametrize("command", ["sbatch", "scancel", "sacct"])
def test_version_tries_the_other_commands_too(wrapped, command):
    with pytest.raises(Outage, match="ask the helpdesk"):
        wrapped(**{command: "echo 'ask the helpdesk' >&2; exit 1"}).version()
