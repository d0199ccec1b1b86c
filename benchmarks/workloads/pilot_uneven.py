"""2,000 items of 0.1 to 2 s in 4 pilots of 4 slots, on Slurm over SSH"""

import random
from contextlib import contextmanager
from functools import partial

from benchmarks.bench import expect, run_array
from benchmarks.report import Target
from benchmarks.site_load import counting
from tests.testbed.waiting import wait_for

ITEMS = 2000
JOBS, SLOTS = 4, 4
COMMAND = 'began=$EPOCHREALTIME; sleep "$BATCH_ITEM"; echo "[$BATCH_ITEM, $began, $EPOCHREALTIME]" > "$BATCH_RESULT"'

TARGETS = [
    Target("ours", "seconds over ideal", "≤", 1.05),
    Target("ours", "RPCs", "<", 30),
    Target("ours", "submissions", "=", 1),
]


@contextmanager
def trials(bench):
    yield {"ours": partial(trial, bench)}


def trial(bench):
    """The ideal is the total work over the slots. The seconds are the task's, from its login to its results."""
    directory, seeded = bench.site.directory(), random.Random(1)
    lengths = [round(seeded.uniform(0.1, 2), 3) for _ in range(ITEMS)]
    connection, pilots = bench.connection("slurm", directory), {"jobs": JOBS, "slots": SLOTS}
    with counting(bench.site) as counts:
        figures, results = run_array(directory, connection, lengths, command=COMMAND, pilots=pilots)
    wait_for(lambda: not bench.site.live_jobs("slurm"), what="the queue to empty", interval=1)
    expect([length for length, began, ended in results if ended - began >= length], lengths)
    _, starts, ends = zip(*results, strict=True)
    ideal = sum(lengths) / (JOBS * SLOTS)
    return {
        "seconds": figures["seconds"],
        "seconds over ideal": figures["seconds"] / ideal,
        "first to last over ideal": (max(ends) - min(starts)) / ideal,
        **counts,
    }
