"""Random trees on the local backend, under drivers that die at random calls and run two at a time."""

import asyncio
import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree.driver import Driver
from airflow_provider_batch._tree.journal import Journal
from tests.testbed.backend import on
from tests.testbed.trees import THIS, Transcript, Tree, tree

# Counts its start, spawns what the test has laid out for it, and only then fails if it is meant to.
NODE = """
echo "$1" >> starts
cat "$1.spawn" >> "$BATCH_SPAWN"
echo "{\\"name\\": \\"$1\\", \\"of\\": $(cat "${BATCH_CHILD_RESULTS:-nothing}")}" > "$BATCH_RESULT"
! rm "$1.fails" 2>/dev/null
"""


def lay_out(directory, rng, name, depth, runs, given=None):
    """Write a random subtree's files, note how often each node must run, and return the subtree's result."""
    runs[name] = 1 + (rng.random() < 0.2)
    if runs[name] == 2:
        (directory / f"{name}.fails").touch()
    children = [f"{name}-{number}" for number in range(rng.randint(name == "root", 3) if depth else 0)]
    follow_on = f"{name}-then" if depth and rng.random() < 0.7 else None
    spawned = [("child", child) for child in children] + [("follow_on", follow_on)] * bool(follow_on)
    lines = [json.dumps({kind: {"command": ["bash", "node.sh", each]}}) + "\n" for kind, each in spawned]
    (directory / f"{name}.spawn").write_text("".join(lines))
    results = [lay_out(directory, rng, child, depth - 1, runs) for child in children]
    return lay_out(directory, rng, follow_on, depth - 1, runs, results) if follow_on else {"name": name, "of": given}


class Mortal:
    """Stops a site dead at its Nth call, before or after that takes effect. Some earlier replies are lost."""

    def __init__(self, site, rng):
        self.died = asyncio.Event()
        self._rng, self._calls_left = rng, rng.randint(3, 40)
        site.transport.run = self._wrap(site.transport.run)
        for name in ("submit_held", "release", "cancel", "query"):
            setattr(
                site.scheduler, name, self._wrap(getattr(site.scheduler, name), loses_replies=name == "submit_held")
            )

    def _wrap(self, call, loses_replies=False):
        async def wrapped(*args, **kwargs):
            self._calls_left -= 1
            is_last = self._calls_left <= 0
            if self._calls_left > 0 or (self._calls_left == 0 and self._rng.random() < 0.5):
                answer = await call(*args, **kwargs)
            if is_last:
                self.died.set()
                await asyncio.Future()
            if loses_replies and self._rng.random() < 0.1:
                raise Outage("the reply was lost")
            return answer

        return wrapped


async def drive_until_death(subject, rng):
    site = Site(subject.settings)
    mortal = Mortal(site, rng)

    async def drive():
        await Driver(await Journal.open(site, subject.directory), THIS, None, Transcript()).run()

    driver = asyncio.create_task(drive())
    await asyncio.wait([driver, asyncio.create_task(mortal.died.wait())], return_when=asyncio.FIRST_COMPLETED)
    return driver.done() and driver.result() is None


@on("local")
@pytest.mark.parametrize("seed", range(4))
def test_tree_ends_with_the_right_result_and_no_node_runs_twice(backend, seed):
    rng, runs, directory = random.Random(seed), {}, backend.directory
    (directory / "node.sh").write_text(NODE)
    (directory / "nothing").write_text("null")
    expected = lay_out(directory, rng, "root", 3, runs)
    seed_of_tree = tree(
        ["bash", "node.sh", "root"], spec={"cwd": str(directory)}, retries=1, max_cpus=rng.choice([None, 3])
    )
    subject = Tree(backend.connect(poll_interval=0.1), seed_of_tree)

    def live_and_die(rng):
        return next(lives for lives in range(1, 500) if asyncio.run(drive_until_death(subject, rng)))

    drivers = [random.Random(f"{seed}/{number}") for number in range(1 + seed % 2)]
    with ThreadPoolExecutor() as threads:
        lives = list(threads.map(live_and_die, drivers))

    state = subject.drive().state
    assert sum(lives) > len(lives), "no driver died, so this proves nothing"
    assert state.is_done
    assert state.result == expected
    assert Counter((directory / "starts").read_text().split()) == runs
    assert subject.with_journal(lambda journal: journal.site.scheduler.find("afb1:")) == []
