"""Complete runs of 100,000 and 1,000,000 items in a pilot of 2 slots, on the local backend"""

import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.bench import expect, run_array, run_program
from benchmarks.report import Target

SIZES = (100_000, 1_000_000)
SLOTS = 2
COMMAND = 'echo "$BATCH_ITEM" >> "$BATCH_RESULT"'  # with >, ext4 would write to disk for each item

SMALL, LARGE = (f"{size:,} items" for size in SIZES)
TARGETS = [
    Target(SMALL, "MB added", "<", 150),
    Target(LARGE, "MB added", "<", 1000),
    *(Target(LARGE, figure, "≤", 12, over=SMALL) for figure in ("driver CPU s", "seconds")),
    *(Target(each, "files an item", "<", 1 / 20) for each in (SMALL, LARGE)),
    Target(SMALL, "resume s", "<", 5),
    Target(LARGE, "resume s", "<", 30),
]


@contextmanager
def trials(bench):
    yield {name: partial(trial, size) for name, size in zip((SMALL, LARGE), SIZES, strict=True)}


def trial(size):
    """Files are those left at the end, with directories. Resuming is at its slowest then, with the whole journal."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        work, pilots = Path(name, "work"), {"jobs": 1, "slots": SLOTS}
        connection = {"conn_type": "batch_local", "extra": {"work_dir": str(work), "slots": SLOTS}}
        figures, results = run_array(Path(name), connection, range(size), command=COMMAND, pilots=pilots)
        expect(results == list(range(size)), True)
        [journal] = work.glob("trees/*")
        resumed = run_program("many_nodes", "resume", journal, connection=connection)
        expect(resumed.pop("is_done"), True)
        return figures | {"files an item": sum(1 for _ in work.rglob("*")) / size} | resumed
