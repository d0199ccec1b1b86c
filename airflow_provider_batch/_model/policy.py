"""What to do about a job, given its status. Pure, so that the whole table is tested without a scheduler."""

from __future__ import annotations

import signal
from dataclasses import dataclass, replace
from datetime import timedelta

from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, Hold, JobStatus, State, Word
from airflow_provider_batch._model.units import format_duration

# Seconds that a transient hold stands before each release. After the last, it counts as any other hold.
RELEASE_DELAYS = (5, 30, 120)
# Lets a scheduler that does enforce the limit act first.
WALLTIME_GRACE = timedelta(seconds=10)
CANCEL_AGAIN_SECONDS = 60

HOPELESS_HOLDS = {
    Hold.MEMORY: (State.FAILED, Cause.OUT_OF_MEMORY),
    Hold.WALLTIME: (State.FAILED, Cause.WALLTIME),
    Hold.DISK: (State.CANCELLED, Cause.HELD),
    Hold.PERMANENT: (State.CANCELLED, Cause.HELD),
}


class Action(Word):
    WAIT = "wait"
    RELEASE = "release"
    CANCEL = "cancel"
    FINISH = "finish"


@dataclass(frozen=True)
class CancelReason:
    """Why we cancelled a job. The scheduler will only say that it was removed."""

    state: State
    cause: Cause
    reason: str
    at: float
    hold: Hold | None = None


@dataclass(frozen=True)
class PolicyState:
    """
    What we know of a job that its status does not say.

    :param since: when it entered ``state``
    :param first_release: when we first tried to lift its hold of submission
    :param released_for: the expiry of the last proxy for which we lifted a credential hold
    """

    state: State
    since: float
    starts: int = 0
    releases: int = 0
    cancel_reason: CancelReason | None = None
    first_release: float | None = None
    released_for: float | None = None


@dataclass(frozen=True)
class SiteFacts:
    """
    What the connection and the submission add to the author's rules.

    :param credential_until: the expiry of the connection's proxy, once the job is known to have that proxy
    :param progress_at: when another job of the submission was last seen to run. Waiting for one's turn is no stall.
    """

    enforces_walltime: bool = True
    max_starts: int = 20
    user_hold: bool = False
    credential_until: float | None = None
    progress_at: float = 0


@dataclass(frozen=True)
class Decision:
    """``state`` is what to remember once the action is taken; ``due`` is when to decide again if nothing changes."""

    action: Action
    state: PolicyState
    due: float | None = None


def decide(status: JobStatus, known: PolicyState | None, rules: Rules, site: SiteFacts, now: float) -> Decision:
    known = _updated(status, known, now)
    if status.state is State.LOST and rules.wait_when_lost and not known.cancel_reason:
        return Decision(Action.WAIT, known)
    if status.state.is_final:
        return Decision(Action.FINISH, known)
    if rules.watch_only:
        return Decision(Action.WAIT, known)
    if why := known.cancel_reason:
        return _cancel_at(why.at + CANCEL_AGAIN_SECONDS, replace(why, at=now), known)
    if status.starts > site.max_starts:
        reason = f"it was started {status.starts} times, and the connection's max_starts is {site.max_starts}"
        return _cancel_at(now, CancelReason(State.FAILED, Cause.PREEMPTED, reason, now), known)
    if status.state is State.HELD:
        return _decide_held(status, known, rules, site, now)
    if status.state is State.QUEUED and rules.queue_timeout is not None:
        reason = _because(f"it waited longer than its queue_timeout of {format_duration(rules.queue_timeout)}", status)
        why = CancelReason(State.CANCELLED, Cause.QUEUE_TIMEOUT, reason, now)
        return _cancel_at(max(known.since, site.progress_at) + rules.queue_timeout.total_seconds(), why, known)
    if status.state is State.RUNNING and status.requested.walltime and not site.enforces_walltime:
        why = CancelReason(State.FAILED, Cause.WALLTIME, "the scheduler did not enforce the limit, so we did", now)
        return _cancel_at(known.since + (status.requested.walltime + WALLTIME_GRACE).total_seconds(), why, known)
    return Decision(Action.WAIT, known)


def _decide_held(status: JobStatus, known: PolicyState, rules: Rules, site: SiteFacts, now: float) -> Decision:
    hold = Hold.PERSON if status.hold is Hold.SUBMITTED and site.user_hold else status.hold
    if hold is Hold.CREDENTIAL and (site.credential_until or 0) > max(now, known.released_for or 0):
        return Decision(Action.RELEASE, replace(known, since=now, released_for=site.credential_until), due=now)
    if hold is Hold.SUBMITTED and known.first_release is None:
        # It materialised after its cluster was released. The time that nobody was watching is not its fault.
        known = replace(known, since=now, first_release=now)
    if hold in HOPELESS_HOLDS:
        return _cancel_at(now, CancelReason(*HOPELESS_HOLDS[hold], status.reason, now, hold), known)

    decision = Decision(Action.WAIT, known)
    if rules.held_timeout is not None:
        reason = _because(f"it was held longer than its held_timeout of {format_duration(rules.held_timeout)}", status)
        why = CancelReason(State.CANCELLED, Cause.HELD_TIMEOUT, reason, now, hold)
        decision = _cancel_at(known.since + rules.held_timeout.total_seconds(), why, known)
    if decision.action is Action.WAIT and hold is Hold.SUBMITTED:
        return Decision(Action.RELEASE, known, due=now)
    if decision.action is Action.WAIT and hold is Hold.TRANSIENT and known.releases < len(RELEASE_DELAYS):
        release_at = known.since + RELEASE_DELAYS[known.releases]
        if now >= release_at:
            return Decision(Action.RELEASE, replace(known, since=now, releases=known.releases + 1), due=now)
        return replace(decision, due=min(release_at, decision.due or release_at))
    return decision


def _cancel_at(moment: float, why: CancelReason, known: PolicyState) -> Decision:
    if why.at < moment:
        return Decision(Action.WAIT, known, due=moment)
    return Decision(Action.CANCEL, replace(known, cancel_reason=why), due=why.at)


def _because(text: str, status: JobStatus) -> str:
    return f"{text} ({': '.join(filter(None, (status.reason, status.explanation)))})" if status.reason else text


def _updated(status: JobStatus, known: PolicyState | None, now: float) -> PolicyState:
    if known is None:
        is_first_wait = status.state is State.QUEUED and not status.starts
        return PolicyState(status.state, status.since or (is_first_wait and status.submitted_at) or now, status.starts)
    if status.since and status.since > known.since:
        since = status.since
    else:
        since = known.since if (status.state, status.starts) == (known.state, known.starts) else now
    return replace(known, state=status.state, starts=status.starts, since=since)


def with_our_reason(status: JobStatus, known: PolicyState | None) -> JobStatus:
    """A final status, telling why we cancelled the job, unless it ended by itself first."""
    if not (known and known.cancel_reason) or not (status.state in (State.CANCELLED, State.LOST) or status.signal):
        return status
    why = known.cancel_reason
    return replace(status, state=why.state, cause=why.cause, reason=why.reason, hold=why.hold, signal=None)


def verdict_of(status: JobStatus, rules: Rules) -> Verdict:
    if rules.checkpoint and status.state is State.FAILED and _was_cut_short(status, *rules.checkpoint):
        return Verdict.CONTINUE
    if status.state is State.SUCCEEDED:
        # A submit file can call another code than 0 its success. An entry of exit_codes for that code still counts.
        is_named = any(first <= (status.exit_code or 0) <= last for first, last, _ in rules.exit_codes)
        return rules.verdict_of_exit((status.exit_code or 0) if is_named else 0)
    if status.state is State.FAILED and status.cause is Cause.EXIT and status.exit_code:
        return rules.verdict_of_exit(status.exit_code)
    if status.cause is Cause.HELD_TIMEOUT and status.hold is Hold.PERSON:
        return Verdict.FAIL  # a new job would undo that person's decision
    return Verdict.RETRY


def _was_cut_short(status: JobStatus, exit_code: int, warning: str) -> bool:
    """srun passes the warning to programs that do not catch it too, and then exits with 128 more."""
    number = signal.Signals[f"SIG{warning}"]
    if status.cause is Cause.EXIT:
        return status.exit_code in (exit_code, 128 + number)
    return status.cause in (Cause.WALLTIME, Cause.PREEMPTED) or (status.cause, status.signal) == (Cause.SIGNAL, number)
