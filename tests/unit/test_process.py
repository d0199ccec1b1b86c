import asyncio

import pytest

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
