"""Triggers to compare ours with, and to watch the event loop with."""

import asyncio
import time

from airflow.sdk import BaseHook
from airflow.triggers.base import BaseTrigger, TriggerEvent

TICK = 0.02


class Sleep(BaseTrigger):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def serialize(self):
        return "bench_triggers.Sleep", {"seconds": self.seconds}

    async def run(self):
        await asyncio.sleep(self.seconds)
        yield TriggerEvent(None)


class Probe(BaseTrigger):
    """Notes the time of each tick. The loop was never blocked for longer than the gap between two."""

    def __init__(self, path):
        super().__init__()
        self.path = path

    def serialize(self):
        return "bench_triggers.Probe", {"path": self.path}

    async def run(self):
        # The first look at a connection starts an API server within the triggerer, whichever trigger asks.
        await asyncio.to_thread(BaseHook.get_connection, "bench")
        with open(self.path, "w", buffering=1) as ticks:  # noqa: ASYNC230 (a thread would add to what is measured)
            while not ticks.closed:
                print(time.time(), file=ticks)
                await asyncio.sleep(TICK)
        yield TriggerEvent(None)
