"""A kill at a chosen moment of a leg, which a real Airflow cannot be made to send on cue."""

import asyncio
import contextlib
import logging
import threading
from types import SimpleNamespace

import pytest

from airflow_provider_batch import InvalidInput
from airflow_provider_batch._airflow import leg
from airflow_provider_batch._airflow.background import Background


class SlowToCancel(leg.Leg):
    def __init__(self, ending):
        super().__init__(None, {"ti": SimpleNamespace(try_number=1, max_tries=0)}, {}, True, logging)
        self.ending, self.is_cancelling, self.cancelled = ending, threading.Event(), 0
        self.answer = asyncio.Event()

    async def advance(self):
        self.task = asyncio.current_task()
        if isinstance(self.ending, Exception):
            raise self.ending
        return self.ending

    async def abandon(self, reason):
        self.is_cancelling.set()
        await self.answer.wait()
        self.cancelled += 1


@pytest.mark.parametrize("ending", [leg.Deferral(None), InvalidInput("no such file")], ids=["marked", "failed"])
def test_kill_does_not_cut_short_a_cancellation_that_is_under_way(monkeypatch, ending):
    monkeypatch.setattr(leg, "was_stopped", lambda ti: asyncio.sleep(0, True))
    subject = SlowToCancel(ending)
    background = Background(subject.advance_or_abandon(lambda: "its task was stopped"))
    assert subject.is_cancelling.wait(60)
    subject.task.get_loop().call_soon_threadsafe(lambda: (subject.task.cancel(), subject.answer.set()))
    with contextlib.suppress(asyncio.CancelledError, InvalidInput):
        background.result()
    assert subject.cancelled == 1
