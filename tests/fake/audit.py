"""The promises, checked against what the fake nodes saw. Nothing here believes the product."""

from tests.fake.world import HOUR

_TIDYING_SECONDS = 120


def broken_promises(world, expected, patience=2 * HOUR):
    """
    Let the runs end, and return by kind of breach what shows it.

    :param expected: for each run, the work that must have succeeded if it is green, and its result then
    """
    world.clock.run(patience, lambda: all(run.has_ended for run in expected))
    orphans = _unfinished(world)
    world.clock.run(_TIDYING_SECONDS, lambda: not _unfinished(world))
    starts = [start for each in world.nodes.starts.values() for start in each]
    done = {start.work for start in starts if start.has_succeeded}
    green = {run: wanted for run, wanted in expected.items() if run.last.state == "success"}
    found = {
        "duplicate": [start.work for start in starts if start.is_duplicate],
        # One that runs on to its end is an orphan too: only a cancel excuses it.
        "orphan": [job.id for job in orphans if job.state != "cancelled"],
        "false green": [
            run.run_id for run, (work, result) in green.items() if not done >= set(work) or run.last.result != result
        ],
        "endless": [run.run_id for run in expected if not run.has_ended],
    }
    return {kind: cases for kind, cases in found.items() if cases}


def _unfinished(world):
    return [job for cluster in world.clusters.values() for job in cluster.unfinished.values()]
