"""Holds what was seen against the plan. Each check says what is wrong with one job, or nothing."""

from dataclasses import dataclass

from tests.chaos.ledger import Ledger


@dataclass(frozen=True)
class Seen:
    """`exit_code` and `result` are from the task's XComs; `left` are the ids of its jobs that have not ended."""

    ledger: Ledger
    state: str | None
    exit_code: int | None = None
    result: str | None = None
    left: tuple[str, ...] = ()


def duplicate(job, seen):
    """A start that the scheduler repeats under the same id is not ours."""
    if seen.ledger.overlaps:
        return f"{seen.ledger.overlaps[0]} started while another job of its task ran"
    if len(set(seen.ledger.starts)) > job.submissions_allowed:
        return f"ran as {', '.join(seen.ledger.starts)}"
    return None


def orphan(job, seen):
    return f"{', '.join(seen.left)} still in the queue" if seen.left else None


def wrong_verdict(job, seen):
    if seen.state != job.right_state:
        return f"is {seen.state}, not {job.right_state}"
    if not job.runs_to_its_end:
        return None
    if not seen.ledger.ends:
        return f"is {seen.state}, but no job ran to its end"
    if seen.exit_code != job.exit_code:
        return f"has exit code {seen.exit_code}, not {job.exit_code}"
    if seen.state == "success" and seen.result != seen.ledger.ends[-1]:
        return f"has the result of job {seen.result}, not of {seen.ledger.ends[-1]}"
    return None


CHECKS = {"duplicates": duplicate, "orphans": orphan, "wrong verdicts": wrong_verdict}


def audit(observations):
    """From pairs of a job and what was seen of it, the findings under each check's name."""
    return {
        name: [f"{job}: {finding}" for job, seen in observations if (finding := check(job, seen))]
        for name, check in CHECKS.items()
    }
