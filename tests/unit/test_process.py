import asyncio
import time

import pytest
import uvloop

from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._transport import helper_process, process
from airflow_provider_batch._transport.process import run_process
from airflow_provider_batch._transport.streaming import Flow, stream_process


@pytest.mark.timeout(60)
@pytest.mark.parametrize("turns", range(8))
def test_loop_can_shut_down_at_any_moment_of_a_process_starting(turns):
    async def leave_it_behind():
        task = asyncio.create_task(run_process(["sleep", "600"], timeout=600, what="sleep"))
        for _ in range(turns):
            await asyncio.sleep(0)
        return task

    assert asyncio.run(leave_it_behind()).cancelled()


@pytest.mark.timeout(60)
@pytest.mark.parametrize("turns", range(8))
@pytest.mark.parametrize("is_cancelled_before", [True, False])
def test_loop_can_shut_down_although_the_starting_task_is_cancelled_twice(turns, is_cancelled_before):
    """The poller cancels its queries when its last subscriber leaves, be that just before the shutdown or in it."""

    async def cancel_when_cancelled(task):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            task.cancel()

    async def leave_it_behind():
        task = asyncio.create_task(run_process(["sleep", "600"], timeout=600, what="sleep"))
        owner = None if is_cancelled_before else asyncio.create_task(cancel_when_cancelled(task))
        for _ in range(turns):
            await asyncio.sleep(0)
        if is_cancelled_before:
            task.cancel()
            await asyncio.sleep(0)
        return task, owner

    assert asyncio.run(leave_it_behind())[0].cancelled()


@pytest.fixture
def ended_before_it_is_fed(monkeypatch):
    spawn = process.spawn

    async def spawn_and_dawdle(*argv, **options):
        child = await spawn(*argv, **options)
        await child.wait()
        return child

    monkeypatch.setattr(process, "spawn", spawn_and_dawdle)
    monkeypatch.setattr(helper_process, "spawn", spawn_and_dawdle)


@pytest.mark.usefixtures("ended_before_it_is_fed")
@pytest.mark.parametrize("stdin", [b"", b"unread"])
def test_process_that_has_ended_before_it_is_fed_gives_its_answer_on_the_api_servers_loop(stdin):
    assert uvloop.run(process.run_process(["echo", "done"], stdin=stdin, timeout=60, what="echo")).out == "done\n"


@pytest.mark.usefixtures("ended_before_it_is_fed")
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_copy_that_has_ended_before_it_is_fed_gives_its_answer(run):
    copy = stream_process(["sh", "-c", "exit 3"], Flow(b"mark", iter(()), len), stdin=b"unread", timeout=60, what="sh")
    assert run(copy).returncode == 3


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_copy_that_stops_reading_between_two_chunks_gives_its_answer(run):
    def slowly():
        while True:
            time.sleep(0.05)
            yield b"unread"

    argv = ["sh", "-c", "read request; exec <&-; printf mark; sleep 0.5; exit 3"]
    copy = stream_process(argv, Flow(b"mark", slowly(), len), stdin=b"request\n", timeout=60, what="sh")
    assert run(copy).returncode == 3


@pytest.mark.usefixtures("ended_before_it_is_fed")
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_helper_that_has_ended_before_it_is_fed_is_an_outage(monkeypatch, tmp_path, run):
    monkeypatch.setattr(helper_process, "_START", "raise SystemExit(3)")
    with pytest.raises(Outage, match="ended with exit code 3"):
        run(helper_process.HelperProcess(tmp_path / "server.py", "The library", {}).call("any", timeout=60))
