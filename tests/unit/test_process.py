import asyncio

import pytest
import uvloop

from airflow_provider_batch._transport import process
from airflow_provider_batch._transport.process import run_process


@pytest.mark.timeout(60)
@pytest.mark.parametrize("turns", range(8))
def test_loop_can_shut_down_at_any_moment_of_a_process_starting(turns):
    async def leave_it_behind():
        task = asyncio.create_task(run_process(["sleep", "600"], timeout=600, what="sleep"))
        for _ in range(turns):
            await asyncio.sleep(0)
        return task

    assert asyncio.run(leave_it_behind()).cancelled()


@pytest.mark.parametrize("stdin", [b"", b"unread"])
def test_process_that_has_ended_before_it_is_fed_gives_its_answer_on_the_api_servers_loop(monkeypatch, stdin):
    spawn = process.spawn

    async def spawn_and_dawdle(*argv, **options):
        child = await spawn(*argv, **options)
        await child.wait()
        return child

    monkeypatch.setattr(process, "spawn", spawn_and_dawdle)
    assert uvloop.run(process.run_process(["echo", "done"], stdin=stdin, timeout=60, what="echo")).out == "done\n"
