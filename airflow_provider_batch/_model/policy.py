"""What to do about a job, given its status. Pure, so that the whole table is tested without a scheduler."""

from __future__ import annotations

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

_HOPELESS_HOLDS = {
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
class Ending:
    """Why we cancelled a job. The scheduler will only say that it was removed."""

    state: State
    cause: Cause
    reason: str
    at: float
    hold: Hold | None = None


@dataclass(frozen=True)
class Memory:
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
    ending: Ending | None = None
    first_release: float | None = None
    released_for: float | None = None


@dataclass(frozen=True)
class Circumstances:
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
    """``memory`` is what to remember once the action is taken; ``due`` is when to decide again if nothing changes."""

    action: Action
    memory: Memory
    due: float | None = None


def decide(status: JobStatus, memory: Memory | None, rules: Rules, site: Circumstances, now: float) -> Decision:
    memory = _remember(status, memory, now)
    if status.state is State.LOST and rules.wait_when_lost and not memory.ending:
        return Decision(Action.WAIT, memory)
    if status.state.is_final:
        return Decision(Action.FINISH, memory)
    if rules.watch_only:
        return Decision(Action.WAIT, memory)
    if ending := memory.ending:
        return _cancel_at(ending.at + CANCEL_AGAIN_SECONDS, replace(ending, at=now), memory)
    if status.starts > site.max_starts:
        reason = f"it was started {status.starts} times, and the connection's max_starts is {site.max_starts}"
        return _cancel_at(now, Ending(State.FAILED, Cause.PREEMPTED, reason, now), memory)
    if status.state is State.HELD:
        return _decide_held(status, memory, rules, site, now)
    if status.state is State.QUEUED and rules.queue_timeout is not None:
        reason = _because(f"it waited longer than its queue_timeout of {format_duration(rules.queue_timeout)}", status)
        ending = Ending(State.CANCELLED, Cause.QUEUE_TIMEOUT, reason, now)
        return _cancel_at(max(memory.since, site.progress_at) + rules.queue_timeout.total_seconds(), ending, memory)
    if status.state is State.RUNNING and status.requested.walltime and not site.enforces_walltime:
        ending = Ending(State.FAILED, Cause.WALLTIME, "the scheduler did not enforce the limit, so we did", now)
        return _cancel_at(memory.since + (status.requested.walltime + WALLTIME_GRACE).total_seconds(), ending, memory)
    return Decision(Action.WAIT, memory)


def _decide_held(status: JobStatus, memory: Memory, rules: Rules, site: Circumstances, now: float) -> Decision:
    hold = Hold.PERSON if status.hold is Hold.SUBMITTED and site.user_hold else status.hold
    if hold is Hold.CREDENTIAL and (site.credential_until or 0) > max(now, memory.released_for or 0):
        return Decision(Action.RELEASE, replace(memory, since=now, released_for=site.credential_until), due=now)
    if hold is Hold.SUBMITTED and memory.first_release is None:
        # It materialised after its cluster was released. The time that nobody was watching is not its fault.
        memory = replace(memory, since=now, first_release=now)
    if hold in _HOPELESS_HOLDS:
        return _cancel_at(now, Ending(*_HOPELESS_HOLDS[hold], status.reason, now, hold), memory)

    decision = Decision(Action.WAIT, memory)
    if rules.held_timeout is not None:
        reason = _because(f"it was held longer than its held_timeout of {format_duration(rules.held_timeout)}", status)
        ending = Ending(State.CANCELLED, Cause.HELD_TIMEOUT, reason, now, hold)
        decision = _cancel_at(memory.since + rules.held_timeout.total_seconds(), ending, memory)
    if decision.action is Action.WAIT and hold is Hold.SUBMITTED:
        return Decision(Action.RELEASE, memory, due=now)
    if decision.action is Action.WAIT and hold is Hold.TRANSIENT and memory.releases < len(RELEASE_DELAYS):
        release_at = memory.since + RELEASE_DELAYS[memory.releases]
        if now >= release_at:
            return Decision(Action.RELEASE, replace(memory, since=now, releases=memory.releases + 1), due=now)
        return replace(decision, due=min(release_at, decision.due or release_at))
    return decision


def _cancel_at(moment: float, ending: Ending, memory: Memory) -> Decision:
    if ending.at < moment:
        return Decision(Action.WAIT, memory, due=moment)
    return Decision(Action.CANCEL, replace(memory, ending=ending), due=ending.at)


def _because(text: str, status: JobStatus) -> str:
    return f"{text} ({status.reason})" if status.reason else text


def _remember(status: JobStatus, memory: Memory | None, now: float) -> Memory:
    if memory is None:
        is_first_wait = status.state is State.QUEUED and not status.starts
        return Memory(status.state, status.since or (is_first_wait and status.submitted_at) or now, status.starts)
    if status.since and status.since > memory.since:
        since = status.since
    else:
        since = memory.since if (status.state, status.starts) == (memory.state, memory.starts) else now
    return replace(memory, state=status.state, starts=status.starts, since=since)


def with_our_reason(status: JobStatus, memory: Memory | None) -> JobStatus:
    """A final status, telling why we cancelled the job, unless it ended by itself first."""
    if not (memory and memory.ending) or not (status.state in (State.CANCELLED, State.LOST) or status.signal):
        return status
    ending = memory.ending
    return replace(status, state=ending.state, cause=ending.cause, reason=ending.reason, hold=ending.hold, signal=None)


def verdict_of(status: JobStatus, rules: Rules) -> Verdict:
    if status.state is State.SUCCEEDED:
        return rules.verdict_of_exit(0)
    if status.state is State.FAILED and status.cause is Cause.EXIT and status.exit_code:
        return rules.verdict_of_exit(status.exit_code)
    if status.cause is Cause.HELD_TIMEOUT and status.hold is Hold.PERSON:
        return Verdict.FAIL  # a new job would undo that person's decision
    return Verdict.RETRY
