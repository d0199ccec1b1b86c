"""Holds what was seen against the plan. Each check says what is wrong with one job, or nothing."""

from dataclasses import dataclass

from tests.chaos.ledger import Ledger
from tests.testbed.dag_run import TASK_ENDED


@dataclass(frozen=True)
class Seen:
    """
    `exit_code` and `result` are from the task's XComs; `left` are the ids of its jobs that have not ended.
    `others` are the ledgers of the other jobs of an array or a tree.
    """

    ledger: Ledger
    state: str | None
    exit_code: int | None = None
    result: str | None = None
    left: tuple[str, ...] = ()
    others: tuple[Ledger, ...] = ()


def duplicate(job, seen):
    """A start that the scheduler repeats under the same id is not ours. In a pilot, every start is."""
    for ledger in (seen.ledger, *seen.others):
        if ledger.overlaps:
            return f"{ledger.overlaps[0]} started while another job ran for the same work"
        for ids in (ledger.starts, ledger.links):
            if len(set(ids)) > job.submissions_allowed:
                return f"ran as {', '.join(ids)}"
        # A pilot's other items have ended before the fault, so only a loss of files lets them run again.
        allowed = job.submissions_allowed if ledger is seen.ledger or job.fault in ("purged", "damaged") else 1
        if job.is_in_pilots and len(ledger.starts) > allowed:
            return f"ran in {', '.join(ledger.starts)}"
    return None


def orphan(job, seen):
    return f"{', '.join(seen.left)} still in the queue" if seen.left and seen.state in TASK_ENDED else None


def wrong_verdict(job, seen):
    if seen.state not in TASK_ENDED:
        return None
    if seen.state != job.right_state:
        return f"is {seen.state}, not {job.right_state}"
    if not job.runs_to_its_end:
        return None
    if not seen.ledger.ends or (job.is_chain and not seen.ledger.links):
        return f"is {seen.state}, but no job ran to its end"
    if seen.state == "success" and not all(each.ends for each in seen.others):
        return "is success, but not all its jobs ran to their ends"
    if not seen.others and seen.exit_code != job.exit_code:
        return f"has exit code {seen.exit_code}, not {job.exit_code}"
    if seen.state == "success" and seen.result != seen.ledger.ends[-1]:
        return f"has the result of job {seen.result}, not of {seen.ledger.ends[-1]}"
    return None


def endless(job, seen):
    return None if seen.state in TASK_ENDED else f"is still {seen.state}"


CHECKS = {"duplicates": duplicate, "orphans": orphan, "wrong verdicts": wrong_verdict, "endless": endless}


def audit(observations):
    """From pairs of a job and what was seen of it, the findings under each check's name."""
    return {
        name: [f"{job}: {finding}" for job, seen in observations if (finding := check(job, seen))]
        for name, check in CHECKS.items()
    }
