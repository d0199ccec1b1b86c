"""A submit file's own expressions work as under condor_submit, and never on our hold."""

from datetime import timedelta

import pytest

from airflow_provider_batch._model.status import Cause, Hold, State
from airflow_provider_batch._schedulers.htcondor import ads
from tests.cluster.htcondor.pool import Pool, bindings
from tests.testbed.backend import on
from tests.testbed.waiting import wait_for

SUCCEEDED = (State.SUCCEEDED, 0)


def job(*lines, shell="exit 0", queue=""):
    program = ["executable = /bin/bash", "transfer_executable = false", f"arguments = \"-c '{shell}'\""]
    return "\n".join([*program, *lines, f"queue {queue}"])


# Each with the state and the exit code of its last job.
FILES = {
    "release": (job("periodic_release = NumJobStarts < 5"), SUCCEEDED),
    "remove": (job("periodic_remove = JobStatus == 5", queue=2), SUCCEEDED),
    "attributes": (job("+PeriodicRemove = JobStatus == 5", "MY.PeriodicRelease = true"), SUCCEEDED),
    "macro": (job("held = HoldReasonCode > 0", "PeriodicRemove = $(held)"), SUCCEEDED),
    "per job": (job(queue="periodic_remove in (JobStatus==5)"), SUCCEEDED),
    "count": (job("periodic_remove = NumHolds > 0", "periodic_hold = NumHolds > 0", shell="sleep 3"), SUCCEEDED),
    "real hold": (job("on_exit_hold = true", "periodic_remove = JobStatus == 5"), (State.CANCELLED, None)),
    "success code": (job("success_exit_code = 3", "max_retries = 1", shell="exit 3"), (State.SUCCEEDED, 3)),
    "zero fails": (job("success_exit_code = 3", "max_retries = 0"), (State.FAILED, 0)),
    "noop": (job("noop_job = true", shell="exit 9"), SUCCEEDED),
    "noop code": (job("noop_job = true", "noop_job_exit_code = 7"), (State.FAILED, 7)),
}


def let_policies_run(site):
    """Returns once the schedd has gone through its periodic expressions."""
    probe = job("hold = true", "periodic_remove = JobStatus == 5")
    cluster = site.user("condor_submit", "-terse", "-", input=probe).stdout.split()[0]
    wait_for(lambda: not site.user("condor_q", cluster, "-af", "ProcId").stdout.strip())


def test_no_expression_sees_our_hold_and_each_works_afterwards(pool, site):
    runs_noop_jobs = int(site.user("condor_version").stdout.split()[1].partition(".")[0]) >= 25  # without us too
    files = {name: each for name, each in FILES.items() if not (runs_noop_jobs and "noop" in name)}
    handles = {name: pool.submit(source=source) for name, (source, _) in files.items()}
    policy = {"periodic_release": True, "periodic_remove": "JobStatus == 5"}
    handles["array"] = pool.submit("true", size=3, max_running=2, options=policy)
    assert pool.warnings == []
    let_policies_run(site)
    assert {name: pool.statuses(handle)[0].hold for name, handle in handles.items()} == dict.fromkeys(
        handles, Hold.SUBMITTED
    )
    pool.release(list(handles.values()))
    ended = {name: pool.wait(handle)[-1] for name, handle in handles.items()}
    expected = {name: outcome for name, (_, outcome) in files.items()} | {"array": SUCCEEDED}
    assert {name: (status.state, status.exit_code) for name, status in ended.items()} == expected


def test_hold_that_the_jobs_own_release_will_lift_is_not_hopeless(pool):
    held = ("on_exit_hold = true", 'on_exit_hold_reason = "out of memory"')
    later = "periodic_release = NumJobStarts < {} && time() - EnteredCurrentStatus > 600"
    handles = [pool.start(source=job(*held, later.format(starts))) for starts in (2, 1)]
    assert [pool.wait(handle, State.HELD)[0].hold for handle in handles] == [Hold.OTHER, Hold.MEMORY]


def test_users_own_hold_is_left_to_them_and_their_expression_once_it_is_recorded(pool, site):
    by_policy = pool.submit(source=job("hold = true", "periodic_release = HoldReasonCode == 15 && NumHolds == 1"))
    mixed = pool.submit(source=job("hold = $(Process) == 1", queue=2))
    let_policies_run(site)
    assert (by_policy.user_hold, mixed.user_hold, pool.status(by_policy).state) == (True, True, State.HELD)
    for handle in (by_policy, mixed, mixed):
        pool.hand_over(handle)
    assert pool.wait(by_policy)[0].state is pool.wait(mixed.only(mixed.members[:1]))[0].state is State.SUCCEEDED
    assert pool.statuses(mixed)[1].state is State.HELD


def test_usage_is_the_total_over_all_starts(pool):
    [status] = pool.wait(pool.start(source=job("max_retries = 1", shell="sleep 2; exit 1")))
    assert status.starts == 2
    assert status.usage.wall_time >= timedelta(seconds=4)


def test_waiting_job_says_when_no_slot_is_large_enough(pool, monkeypatch):
    monkeypatch.setattr(ads, "PROMPT_MATCH_SECONDS", 0)
    asked = ({"cpus": 99}, {"memory": "900G"}, {"gpus": 3}, {"options": {"requirements": "false"}})
    statuses = [pool.status(pool.start("true", **each)) for each in asked]
    assert {status.state for status in statuses} == {State.QUEUED}
    words = "no slot can match: it asks for {}, and the largest slot now in the pool has {}"
    amounts = [("99 CPUs", "16 CPUs"), ("900G of memory", "15.6G of memory"), ("3 GPUs", "2 GPUs")]
    assert [status.reason for status in statuses] == [*(words.format(*each) for each in amounts), ""]


@pytest.fixture(scope="module")
def particular(site):
    """A site that keeps no history, releases held jobs by a policy of its own, and warns at submit."""
    warning = {"SUBMIT_REQUIREMENT_NAMES": "Small", "SUBMIT_REQUIREMENT_Small": "RequestCpus < 2"}
    warning |= {"SUBMIT_REQUIREMENT_Small_REASON": '"that is many CPUs"', "SUBMIT_REQUIREMENT_Small_IS_WARNING": True}
    with (
        site.condor_conf(HISTORY="", SYSTEM_PERIODIC_RELEASE="true", **warning),
        Pool(site) as cli,
        Pool(site, **bindings(site)) as native,
    ):
        yield cli, native


def test_sites_release_policy_does_not_lift_our_hold_and_its_warnings_are_passed_on(particular, site):
    handles = [pool.submit("true", cpus=2, options={"priorty": 5}) for pool in particular]
    let_policies_run(site)
    for pool, handle in zip(particular, handles, strict=True):
        assert pool.status(handle).hold is Hold.SUBMITTED
        assert any("that is many CPUs" in line for line in pool.warnings)
    assert any("'priorty = 5' was unused" in line for line in particular[0].warnings)


def test_jobs_that_history_does_not_know_are_judged_by_their_event_log(particular):
    for pool in particular:
        lines = ("success_exit_code = 1", "max_retries = 0", "log = mine.log", "periodic_remove = ProcId == 3")
        shell = "[ $(Process) = 2 ] && kill -9 $BASHPID; [ $(Process) = 3 ] && sleep 60; exit $(Process)"
        statuses = pool.wait(pool.start(source=job(*lines, shell=shell, queue=4)))
        assert [(status.state, status.cause, status.exit_code, status.signal) for status in statuses] == [
            (State.FAILED, Cause.EXIT, 0, None),
            (State.SUCCEEDED, None, 1, None),
            (State.FAILED, Cause.SIGNAL, None, 9),
            (State.CANCELLED, Cause.REMOVED, None, None),
        ]
        assert "Job submitted" in (pool.root / "mine.log").read_text()
        assert pool.wait(pool.start(source=job()))[0].state is State.SUCCEEDED


@on("htcondor")
def test_file_that_holds_and_releases_itself_runs_to_its_own_idea_of_success(backend):
    source = job("hold = true", "periodic_release = true", "success_exit_code = 3", shell="exit 3")
    (path := backend.directory / "job.sub").write_text(source)
    status = backend.run(submit_file=str(path))
    assert (status.state, status.exit_code) == (State.SUCCEEDED, 3)
