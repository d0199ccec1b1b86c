"""20,000 shell items that do next to nothing, in 2 slots, on Slurm over SSH"""

import shlex
import shutil
import time
from contextlib import contextmanager
from functools import cache, partial

from benchmarks import peers
from benchmarks.bench import HERE, expect, run_array
from benchmarks.report import Target
from tests.testbed.waiting import wait_for

ITEMS = 20_000
SLOTS = 2
# Every contestant runs this, which starts no program.
COMMAND = 'echo "$BATCH_ITEM $EPOCHREALTIME" >> {marks}'

TARGETS = [
    Target("ours", "first to last s", "≤", 1.5, over="xargs"),
    *(Target("ours", "first to last s", "<", 1, over=peer) for peer in ("HyperQueue", "Parsl")),
]


@contextmanager
def trials(bench):
    python_of = cache(partial(peers.on_site, bench.site))
    contestants = {
        "xargs": xargs,
        "a bare bash loop": bash_loop,
        "ours": ours,
        "HyperQueue": partial(peer, python_of, "hyperqueue"),
        "Parsl": partial(peer, python_of, "parsl"),
    }
    yield {name: partial(trial, bench, contestant) for name, contestant in contestants.items()}


def trial(bench, contestant):
    """A contestant returns its seconds in all."""
    directory = bench.site.directory()
    seconds = contestant(bench, directory, COMMAND.format(marks=directory / "marks"))
    wait_for(lambda: not bench.site.live_jobs("slurm"), what="the queue to empty", interval=1)
    marks = [line.split() for line in (directory / "marks").read_text().splitlines()]
    expect(sorted(int(item) for item, _ in marks) == list(range(ITEMS)), True)
    times = [float(at) for _, at in marks]
    span = max(times) - min(times)
    return {"first to last s": span, "items a second": (ITEMS - 1) / span, "seconds": seconds}


def ours(bench, directory, command):
    connection, pilots = bench.connection("slurm", directory), {"jobs": 1, "slots": SLOTS}
    figures, results = run_array(directory, connection, range(ITEMS), command=command, pilots=pilots)
    expect(len(results), ITEMS)
    return figures["seconds"]


def xargs(bench, directory, command):
    return in_a_job(bench, directory, f"seq 0 {ITEMS - 1} | xargs -P {SLOTS} -n 1 {new_shell(command)}")


def bash_loop(bench, directory, command):
    """The least that a pilot in bash could cost: no files, no record and no process groups."""
    slot = f'for ((item = slot; item < {ITEMS}; item += {SLOTS})); do {new_shell(command)} "$item"; done'
    script = f"for ((slot = 0; slot < {SLOTS}; slot++)); do {slot} & done; wait"
    return in_a_job(bench, directory, f"bash -c {shlex.quote(script)}")


def new_shell(command):
    return f"bash -c {shlex.quote(f'BATCH_ITEM=$0; {command}')}"


def in_a_job(bench, directory, script):
    """As a pilot is. Asking Slurm for its end would take CPU time from it."""
    began = time.monotonic()
    bench.over_ssh(f"cd {directory} && sbatch --cpus-per-task={SLOTS} --wrap {shlex.quote(script)}'; touch ended'")
    wait_for((directory / "ended").exists, 900, "the job to end")
    return time.monotonic() - began


def peer(python_of, name, bench, directory, command):
    """Its server and its workers are both on the node, with no job around them."""
    python, program = python_of(name), shutil.copy(HERE / f"programs/{name}_items.py", directory)
    argv = ["env", f"PATH={python.parent}:/usr/bin", python, program, SLOTS, ITEMS, command]
    began = time.monotonic()
    peers.run_on_loopback(bench.site, *argv, cwd=directory)
    return time.monotonic() - began
