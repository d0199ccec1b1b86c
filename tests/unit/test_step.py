"""A kill at a chosen moment of a step, which a real Airflow cannot be made to send on cue."""

import asyncio
import contextlib
import logging
import threading
from types import SimpleNamespace

import pytest

from airflow_provider_batch import InvalidInput
from airflow_provider_batch._airflow.background import Background
from airflow_provider_batch._airflow.steps import base


class SlowToCancel(base.Step):
    def __init__(self, end):
        super().__init__(None, {"ti": SimpleNamespace(try_number=1, max_tries=0)}, {}, True, logging)
        self.end, self.is_cancelling, self.cancelled = end, threading.Event(), 0
        self.answer = asyncio.Event()

    async def advance(self):
        self.task = asyncio.current_task()
        if isinstance(self.end, Exception):
            raise self.end
        return self.end

    async def stop(self, reason):
        self.is_cancelling.set()
        await self.answer.wait()
        self.cancelled += 1


@pytest.mark.parametrize("end", [base.Pause(10), InvalidInput("no such file")], ids=["marked", "failed"])
def test_kill_does_not_cut_short_a_cancellation_that_is_under_way(monkeypatch, end):
    monkeypatch.setattr(base, "was_stopped", lambda ti: asyncio.sleep(0, True))
    subject = SlowToCancel(end)
    background = Background(subject.advance_or_stop(lambda: "its task was stopped"))
    assert subject.is_cancelling.wait(60)
    subject.task.get_loop().call_soon_threadsafe(lambda: (subject.task.cancel(), subject.answer.set()))
    with contextlib.suppress(asyncio.CancelledError, InvalidInput):
        background.result()
    assert subject.cancelled == 1
