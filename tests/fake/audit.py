"""The promises, checked against what the fake nodes saw. Nothing here believes the product."""

from dataclasses import dataclass

from tests.fake.world import HOUR

_TIDYING_SECONDS = 120


@dataclass
class Expected:
    """
    How a run must end. When it is green, all of ``work`` must have succeeded, and this is its ``result``.

    :param may_repeat: work that has succeeded may run again, as after a clear or when its files were lost
    """

    work: list
    result: object
    state: str = "success"
    may_repeat: bool = False


def broken_promises(world, expected, patience=2 * HOUR):
    """Let the runs, which are the keys of ``expected``, end. Return by kind of breach what shows it."""
    world.clock.run(patience, lambda: all(run.has_ended for run in expected))
    orphans = _unfinished(world)
    world.clock.run(_TIDYING_SECONDS, lambda: not _unfinished(world))
    starts = [start for each in world.nodes.starts.values() for start in each]
    done = {start.work for start in starts if start.has_succeeded}
    repeatable = {work for each in expected.values() if each.may_repeat for work in each.work}

    def is_right(row, wanted):
        is_borne_out = row.state != "success" or (done >= set(wanted.work) and row.result == wanted.result)
        return row.state == wanted.state and is_borne_out

    ended = {run: wanted for run, wanted in expected.items() if run.has_ended}
    found = {
        "duplicate": [
            start.work
            for start in starts
            if None in start.earlier or (any(start.earlier) and start.work not in repeatable)
        ],
        # One that runs on to its end is an orphan too: only a cancel excuses it.
        "orphan": [job.id for job in orphans if job.state != "cancelled"] if len(ended) == len(expected) else [],
        "wrong verdict": [run.run_id for run, wanted in ended.items() if not is_right(run.last, wanted)],
        "endless": [run.run_id for run in expected if run not in ended],
    }
    return {kind: cases for kind, cases in found.items() if cases}


def _unfinished(world):
    return [job for cluster in world.clusters.values() for job in cluster.unfinished.values()]
