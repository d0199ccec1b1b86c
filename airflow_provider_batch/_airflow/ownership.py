"""
Whether a killed trigger's task still wants its jobs.

Airflow also calls ``on_kill`` on a triggerer that has lost a trigger to another one. The task then reads ``deferred``,
as it does when it was cleared and has deferred again. Only the task instance's id tells the two apart.
"""

from __future__ import annotations

import asyncio
from typing import Any

_OWNER_XCOM = "batch_owner"


def claim(ti: Any) -> None:
    ti.xcom_push(_OWNER_XCOM, str(ti.id))


async def is_still_wanted(ti: Any) -> bool:
    return await asyncio.to_thread(_is_still_wanted, ti)


def _is_still_wanted(ti: Any) -> bool:
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance
    from airflow.sdk.execution_time.xcom import XCom

    map_index = -1 if ti.map_index is None else ti.map_index
    states = RuntimeTaskInstance.get_task_states(
        dag_id=ti.dag_id, run_ids=[ti.run_id], task_ids=[ti.task_id], map_index=map_index
    )
    if "deferred" not in states.get(ti.run_id, {}).values():
        return False
    owner = XCom.get_one(key=_OWNER_XCOM, dag_id=ti.dag_id, task_id=ti.task_id, run_id=ti.run_id, map_index=map_index)
    return bool(owner == str(ti.id))
