"""
Whether a task still wants its jobs.

Airflow also calls ``on_kill`` on a triggerer that has lost a trigger to another one. The task then reads ``deferred``,
as it does when it was cleared and has deferred again. Only the task instance's id tells the two apart.
"""

from __future__ import annotations

import asyncio
from typing import Any

from airflow_provider_batch._airflow import compat

_OWNER_XCOM = "batch_owner"


def claim(ti: Any) -> None:
    ti.xcom_push(_OWNER_XCOM, str(ti.id))


def is_of_an_earlier_try(ti: Any) -> bool:
    """For a trigger's failure, which comes without the arguments of the deferral."""
    return _owner(ti) not in (None, str(ti.id))


async def is_still_wanted(ti: Any) -> bool:
    """For a killed trigger: the try that deferred to it goes on."""
    # Not `scheduled` or `queued`: a cleared task keeps its XComs until it runs again.
    return await _state(ti) in ("deferred", "running") and await asyncio.to_thread(_owner, ti) == str(ti.id)


async def is_under_way(ti: Any) -> bool:
    """Some try of the task, this one or a later one, is in a worker or will get to one."""
    return await _state(ti) in ("scheduled", "queued", "running", "deferred", "up_for_retry")


async def was_stopped(ti: Any) -> bool:
    """For a task in a worker, which Airflow itself would tell only at its next heartbeat."""
    try:
        return await _state(ti) != "running"
    except Exception:  # Airflow being out of reach is no reason to cancel a job
        return False


async def _state(ti: Any) -> str | None:
    states = await asyncio.to_thread(
        compat.RuntimeTaskInstance.get_task_states,
        ti.dag_id,
        _map_index(ti),
        task_ids=[ti.task_id],
        run_ids=[ti.run_id],
    )
    return next(iter(states.get(ti.run_id, {}).values()), None)


def _owner(ti: Any) -> object:
    return compat.XCom.get_one(
        key=_OWNER_XCOM, dag_id=ti.dag_id, task_id=ti.task_id, run_id=ti.run_id, map_index=_map_index(ti)
    )


def _map_index(ti: Any) -> int:
    return -1 if ti.map_index is None else int(ti.map_index)
