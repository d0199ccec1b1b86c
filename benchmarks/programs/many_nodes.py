"""
Drives a large array or tree as a trigger would. Arguments: closed or local, array or tree, its size, a directory.

With `resume` and a journal's directory, it only opens that journal.
"""

import asyncio
import json
import re
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._jobs.stop import StopReason
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree import lifecycle
from airflow_provider_batch._tree.driver import Driver
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Stage
from airflow_provider_batch._tree.start import begin
from tests.testbed.trees import THIS, Transcript, array, tree

POLLS = 5
IN_FLIGHT = 100
NODE = Path(__file__).with_name("node.sh")


class Meter:
    def __init__(self):
        self.figures = {}
        self._memory = psutil.Process().memory_info().rss

    @contextmanager
    def timing(self, name):
        """Adds to the driver's total too."""
        wall, cpu = time.monotonic(), time.process_time()
        yield
        for figure, amount in ((name, time.monotonic() - wall), ("driver CPU s", time.process_time() - cpu)):
            self.figures[figure] = self.figures.get(figure, 0) + amount

    async def polls(self, site):
        """Queries in quick succession, with all that the driver does about each."""
        settings, query, answered = site.settings, site.scheduler.query, asyncio.Event()

        async def observed(handles):
            snapshot = await query(handles)
            answered.set()
            return snapshot

        async def poll():
            answered.clear()
            site.poller.hurry()
            await answered.wait()

        site.settings, site.scheduler.query = settings.model_copy(update={"poll_interval": 0.5}), observed
        for _ in range(2):  # the first statuses are all news
            await poll()
        cpu = time.process_time()
        for _ in range(POLLS):
            await poll()
        self.figures["CPU ms a poll"] = 1000 * (time.process_time() - cpu) / POLLS
        site.settings, site.scheduler.query = settings, query

    def close(self):
        peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        return self.figures | {"MB added": (peak - self._memory) / 1e6}


async def drive(site, seed, until):
    """Return the journal and its running driver, once all are released and the condition holds."""
    journal = await begin(site, THIS.owner, seed)
    driver, state = asyncio.create_task(Driver(journal, THIS, None, Transcript()).run()), journal.state
    while not (until(state.counts) and all(each.released for each in state.submissions.values())):
        if (await asyncio.wait([driver], timeout=0.1))[0]:
            raise RuntimeError(f"The driver ended early, with {state.counts}") from driver.exception()
    return journal, driver


async def closed(site, shape, size, _):
    child = json.dumps({"child": {"command": "true", "partition": "closed"}})
    root = f"yes '{child}' | head -n {size} > \"$BATCH_SPAWN\""
    seed = tree(root) if shape == "tree" else array("true", range(size), {"partition": "closed"})
    meter = Meter()
    with meter.timing("submit s"):
        journal, driver = await drive(site, seed, lambda counts: counts[Stage.CLAIMED] == size)
    await meter.polls(site)
    driver.cancel()
    with meter.timing("cancel s"):
        await lifecycle.stop_jobs(site, journal.directory, THIS, None, StopReason.STOPPED)
    return meter.close()


async def local(site, shape, size, directory):
    """The last 100 jobs wait at a gate, so that polls can be timed with all others finished."""
    gate, early = Path(directory, "gate"), size - IN_FLIGHT
    wait = f"until [ -e {gate} ]; do sleep 0.2; done"
    if shape == "tree":
        seed = tree(["bash", str(NODE), "root", str(early // 100), wait])
    else:
        seed = array(f'[ "$BATCH_ITEM" -lt {early} ] || {wait}; echo 1 > "$BATCH_RESULT"', range(size))
    meter = Meter()
    with meter.timing("seconds"):
        journal, driver = await drive(
            site, seed, lambda counts: counts[Stage.COMMITTED] >= early and counts[Stage.CLAIMED] == IN_FLIGHT
        )
    await meter.polls(site)
    await asyncio.to_thread(gate.touch)
    with meter.timing("seconds"):
        await driver
    result = journal.state.result
    return meter.close() | {"journal": journal.directory, "total": result if shape == "tree" else sum(result)}


async def resume(site, directory):
    began = time.monotonic()
    journal = await Journal.open(site, directory)
    return {"resume s": time.monotonic() - began, "is_done": journal.state.is_done}


async def main(action, *arguments):
    async with Site(load_settings("bench")) as site:
        if action == "resume":
            return await resume(site, *arguments)
        shape, size, directory = arguments
        return await {"closed": closed, "local": local}[action](site, shape, int(size), directory)


print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
