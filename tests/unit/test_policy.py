"""The policy table, the verdicts, and what a retry does differently."""

from dataclasses import replace
from datetime import timedelta

import pytest

from airflow_provider_batch import JobCancelled, JobFailed, JobLost, JobSpec
from airflow_provider_batch._model.outcome import Outcome, escalated, failed_nodes, most_telling, sample_failures
from airflow_provider_batch._model.policy import SiteFacts, decide, verdict_of, with_our_reason
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, Hold, JobStatus, State, Usage
from airflow_provider_batch._model.wording import describe, describe_failure

T0 = 1000
MINUTE = timedelta(minutes=1)
DEFAULT, SITE = Rules(), SiteFacts()
LAX = SiteFacts(enforces_walltime=False)
RENEWED = SiteFacts(credential_until=T0 + 600)
IMPATIENT = Rules(queue_timeout=MINUTE)


def job(state, cause=None, **fields):
    return JobStatus("227", State(state), cause and Cause(cause), **{"since": T0, **fields})


def held(hold, **fields):
    return job("held", hold=Hold(hold), **fields)


TIMED = job("running", requested=Resources(walltime=MINUTE))
# Status, rules, circumstances, seconds in that state: action, and the cause if we end the job.
TABLE = {
    "queued waits for ever": (job("queued"), DEFAULT, SITE, 10**7, "wait", None),
    "queued within queue_timeout": (job("queued"), IMPATIENT, SITE, 59, "wait", None),
    "queued past queue_timeout": (job("queued"), IMPATIENT, SITE, 60, "cancel", "queue_timeout"),
    "first wait counts from submit": (
        job("queued", since=None, submitted_at=T0),
        IMPATIENT,
        SITE,
        60,
        "cancel",
        "queue_timeout",
    ),
    "second wait does not": (job("queued", since=None, submitted_at=T0, starts=1), IMPATIENT, SITE, 60, "wait", None),
    "running past queue_timeout": (job("running"), IMPATIENT, SITE, 600, "wait", None),
    "walltime is left to the scheduler": (TIMED, DEFAULT, SITE, 600, "wait", None),
    "walltime within grace": (TIMED, DEFAULT, LAX, 69, "wait", None),
    "walltime past grace": (TIMED, DEFAULT, LAX, 70, "cancel", "walltime"),
    "last allowed start": (job("running", starts=20), DEFAULT, SITE, 0, "wait", None),
    "one start too many": (job("running", starts=21), DEFAULT, SITE, 0, "cancel", "preempted"),
    "materialised late": (held("submitted"), DEFAULT, SITE, 0, "release", None),
    "held by the user's file": (held("submitted"), DEFAULT, SiteFacts(user_hold=True), 600, "wait", None),
    "materialised long ago, unwatched": (held("submitted"), DEFAULT, SITE, 10**7, "release", None),
    "credential hold, proxy renewed": (held("credential"), DEFAULT, RENEWED, 0, "release", None),
    "credential hold, that proxy expired too": (held("credential"), DEFAULT, RENEWED, 600, "wait", None),
    "person's hold, proxy renewed": (held("person"), DEFAULT, RENEWED, 0, "wait", None),
    "transient, fresh": (held("transient"), DEFAULT, SITE, 4, "wait", None),
    "transient, rested": (held("transient"), DEFAULT, SITE, 5, "release", None),
    "memory hold": (held("memory"), DEFAULT, SITE, 0, "cancel", "out_of_memory"),
    "time hold": (held("walltime"), DEFAULT, SITE, 0, "cancel", "walltime"),
    "disk hold": (held("disk"), DEFAULT, SITE, 0, "cancel", "held"),
    "hopeless hold": (held("permanent"), Rules(held_timeout=None), SITE, 0, "cancel", "held"),
    **{
        f"{h} hold within timeout": (held(h), DEFAULT, SITE, 3599, "wait", None)
        for h in ("person", "other", "credential")
    },
    **{
        f"{h} hold past timeout": (held(h), DEFAULT, SITE, 3600, "cancel", "held_timeout")
        for h in ("person", "other", "credential", "transient")
    },
    "no held_timeout": (held("person"), Rules(held_timeout=None), SITE, 10**7, "wait", None),
    **{f"someone else's {h} hold": (held(h), Rules(watch_only=True), SITE, 10**7, "wait", None) for h in Hold},
    **{state: (job(state), DEFAULT, SITE, 0, "finish", None) for state in ("succeeded", "failed", "cancelled", "lost")},
    "lost, told to wait": (job("lost"), Rules(wait_when_lost=True), SITE, 10**7, "wait", None),
}


@pytest.mark.parametrize(("status", "rules", "site", "elapsed", "action", "cause"), TABLE.values(), ids=TABLE)
def test_policy_table(status, rules, site, elapsed, action, cause):
    decision = decide(status, None, rules, site, T0 + elapsed)
    assert (decision.action, decision.state.cancel_reason and decision.state.cancel_reason.cause) == (action, cause)


@pytest.mark.parametrize("since", [T0, None])
def test_transient_hold_is_released_three_times_and_then_times_out(since):
    memory, now, steps = None, T0, []
    while not (memory and memory.cancel_reason):
        decision = decide(held("transient", since=since), memory, DEFAULT, SITE, now)
        steps += [(now - T0, decision.action)] if decision.action != "wait" else []
        memory, now = decision.state, decision.due
    assert steps == [(5, "release"), (35, "release"), (155, "release"), (3755, "cancel")]


def test_hold_of_submission_that_no_release_lifts_times_out():
    memory = decide(held("submitted"), None, DEFAULT, SITE, T0).state
    still, late = (decide(held("submitted"), memory, DEFAULT, SITE, T0 + seconds) for seconds in (3599, 3600))
    assert (still.action, late.action, late.state.cancel_reason.cause) == ("release", "cancel", "held_timeout")


def test_credential_hold_is_released_once_for_each_proxy():
    memory = decide(held("credential"), None, DEFAULT, RENEWED, T0).state
    sites = (RENEWED, SiteFacts(credential_until=T0 + 900))
    assert [decide(held("credential"), memory, DEFAULT, site, T0 + 9).action for site in sites] == ["wait", "release"]


def test_held_timeout_counts_from_the_start_of_the_present_hold():
    memory = decide(held("person"), None, DEFAULT, SITE, T0).state
    assert decide(held("person", since=T0 + 3000), memory, DEFAULT, SITE, T0 + 3700).due == T0 + 6600


def test_job_that_we_cancelled_is_cancelled_again_and_keeps_our_reason_unless_it_ended_first():
    memory = decide(held("memory", reason="over 50M"), None, DEFAULT, SITE, T0).state
    assert [decide(job("running"), memory, DEFAULT, SITE, T0 + s).action for s in (59, 60)] == ["wait", "cancel"]
    assert decide(job("lost"), memory, Rules(wait_when_lost=True), SITE, T0).action == "finish"
    ended = with_our_reason(job("cancelled", "removed"), memory)
    assert (ended.state, ended.cause, ended.reason) == ("failed", "out_of_memory", "over 50M")
    assert with_our_reason(job("succeeded"), memory) == job("succeeded")


@pytest.mark.parametrize(
    ("status", "verdict"),
    [
        (job("succeeded"), "success"),
        (job("failed", "exit", exit_code=1), "retry"),
        (job("failed", "exit", exit_code=9), "success"),
        (job("failed", "exit", exit_code=10), "fail"),
        (job("failed", "exit", exit_code=15), "skip"),
        (job("failed", "exit", exit_code=20), "retry"),
        (job("failed", "exit"), "retry"),
        (job("failed", "signal", signal=9), "retry"),
        (job("failed", "out_of_memory", exit_code=0), "retry"),
        (job("failed", "walltime", exit_code=9), "retry"),
        (job("cancelled", "removed", exit_code=0), "retry"),
        (job("cancelled", "held_timeout", hold=Hold.OTHER), "retry"),
        (job("cancelled", "held_timeout", hold=Hold.PERSON), "fail"),
        (job("lost"), "retry"),
    ],
)
def test_exit_codes_apply_only_to_a_normal_exit(status, verdict):
    assert verdict_of(status, Rules.parse(exit_codes={range(10, 20): "fail", "15": "skip", 9: "success"})) == verdict


def test_an_unfinished_job_stands_for_its_submission_and_then_the_worst():
    ranked = [job("succeeded"), job("cancelled", "removed"), job("failed", "exit", exit_code=1), job("queued")]
    assert [most_telling(ranked[:count][::-1], DEFAULT) for count in (1, 2, 3, 4)] == ranked


def test_each_ending_has_its_exception():
    types = [Outcome(job(state), Verdict.RETRY, "").error_type for state in ("failed", "cancelled", "lost")]
    assert types == [JobFailed, JobCancelled, JobLost]


@pytest.mark.parametrize(
    ("asked", "status", "raised"),
    [
        ({"memory": "1G", "walltime": "1m"}, job("failed", "out_of_memory"), Resources(memory=1536)),
        ({"memory": "1G", "walltime": "1m"}, job("failed", "walltime"), Resources(walltime=2 * MINUTE)),
        ({"disk": "1G"}, job("cancelled", "held", hold=Hold.DISK), Resources(disk=3072)),
        ({}, job("failed", "out_of_memory", requested=Resources(memory=201)), Resources(memory=302)),
        ({}, job("failed", "out_of_memory", usage=Usage(peak_memory=100 * 2**20)), Resources(memory=150)),
        ({}, job("failed", "out_of_memory"), Resources()),
        ({"memory": "1G"}, job("failed", "exit", exit_code=137), Resources()),
    ],
)
def test_escalate_raises_only_what_ran_out(asked, status, raised):
    spec = JobSpec(command="true", escalate={"memory": 1.5, "walltime": 2, "disk": 3}, **asked)
    assert escalated(spec, [status]) == raised
    assert escalated(replace(spec, escalate={}), [status]) == Resources()


def test_only_nodes_that_failed_are_avoided():
    causes = {"c1": "node_failure", "c2": "node_failure", "c3": "exit"}
    failed = [job("failed", cause, usage=Usage(node=node)) for node, cause in causes.items()]
    assert failed_nodes(sample_failures(failed * 50)) == ("c1", "c2")


def test_failure_names_job_cause_node_usage_stderr_and_files():
    usage = Usage(peak_memory=4000 * 2**20, wall_time=5 * MINUTE, node="c12")
    status = job("failed", "out_of_memory", usage=usage, requested=Resources(memory=4096))
    status = replace(status, directory="/w", stderr="/w/stderr")
    opening = "Slurm job 227 ran out of memory on c12 after 5 min (3.9G of 4G)."
    assert describe_failure("Slurm", status, "Killed") == f"{opening} stderr (/w/stderr): Killed"
    assert describe_failure("Slurm", status, "") == f"{opening} Its files are in /w. Nothing is in stderr (/w/stderr)."


def test_never_started_and_idle_again_are_told_apart():
    assert describe("Slurm", job("queued", reason="Priority")).endswith("has not yet started: Priority")
    assert describe("Slurm", job("queued", starts=2)).endswith("is queued again after start 2")
