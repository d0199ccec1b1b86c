"""All that the tab shows of a task instance."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from airflow_provider_batch._model.attempt import Attempt, TreeEntry
from airflow_provider_batch._model.errors import BatchError
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch.links.batch import VIEW_ROUTE, task_instance_path
from airflow_provider_batch.ui import _task
from airflow_provider_batch.ui._access import group_of
from airflow_provider_batch.ui._groups import headline
from airflow_provider_batch.ui._job_page import recorded_page
from airflow_provider_batch.ui._masking import Mask
from airflow_provider_batch.ui._products import source_of
from airflow_provider_batch.ui._search import Search
from airflow_provider_batch.ui._subject import Subject, Subjects
from airflow_provider_batch.ui._task import Task
from airflow_provider_batch.ui._texts import RESULT

_OUT_OF_REACH = "The site is out of reach, so this is only what Airflow has recorded."


@dataclass(frozen=True)
class Choice:
    """``node`` and ``attempt`` choose the job. ``unfolded`` says how many rows to show below some nodes."""

    node: int | None
    attempt: int | None
    unfolded: Mapping[int, int]
    search: Search
    with_totals: bool = False


async def page_of(subjects: Subjects, owner: Owner, choice: Choice, *, with_results: bool) -> dict[str, Any]:
    entry, task = await subjects.entry(owner), await asyncio.to_thread(_task.task_of, owner)
    page: dict[str, Any]
    try:
        if entry is None:
            watched = await subjects.watched(owner, task)
            page = {"watched": watched} if watched else {"remark": task.without_a_job(), "needs_error": task.has_failed}
        else:
            page = await _from_the_site(subjects, await subjects.of(owner, entry), task, choice)
    except (BatchError, TimeoutError) as error:
        why = str(error) or "It did not answer in time."
        page = {"problem": Mask()(f"{_OUT_OF_REACH} {why}"), **_as_recorded(entry, task)}
    if isinstance(entry, Attempt) and entry.handle is None:
        page |= _without_a_job(entry, task)
    for name in () if with_results else ("job", "reused"):
        if shown := page.get(name):
            page[name] = shown | {"texts": [each for each in shown["texts"] if each["name"] != RESULT]}
    return page | {"task": {"state": task.state, "try_number": task.try_number}}


async def _from_the_site(subjects: Subjects, subject: Subject, task: Task, choice: Choice) -> dict[str, Any]:
    owner, node = subject.owner, subject.node_for(choice.node)
    job = await subjects.job_page(subject, node, choice.attempt)
    page: dict[str, Any] = {"job": job}
    state, thing = job["attempts"][-1]["state"] if job else None, "job"
    if node and node.is_reused:
        page["reused"] = await subjects.reused_item(subject, node)
    if subject.node:
        start = task_instance_path(owner.dag_id, owner.run_id, f"{group_of(owner)}.start")
        page["whole_tree"] = f"{start}/plugin/{VIEW_ROUTE}"
    elif subject.journal:
        picture = await subjects.picture(subject.journal)
        page["tree"] = await asyncio.to_thread(
            picture.page, owner, choice.unfolded, choice.search, node, with_totals=choice.with_totals
        )
        is_array = subject.journal.state.definition.is_array
        state = picture.state if is_array or owner.task_id.endswith(".finish") else None
        thing = "array" if is_array else "tree"
    elif subject.attempt and subject.attempt.handle is None:
        state = None
    if state and (remark := task.against(state, thing)):
        page |= {"remark": remark, "needs_error": task.has_failed}
    return page


def _without_a_job(attempt: Attempt, task: Task) -> dict[str, Any]:
    mask = Mask()
    page: dict[str, Any] = {
        "refusals": [mask(refusal) for refusal in attempt.refusals],
        "is_queue_full": attempt.full_queue_waits > 0,
    }
    if attempt.is_reused:
        source, directory = source_of(task.job.get("reused_from"), mask), mask(str(task.job.get("directory") or ""))
        return page | {"reused": {"source": source, "directory": directory, "products": None, "texts": []}}
    return page | {"remark": task.without_a_job(), "needs_error": task.has_failed and not attempt.refusals}


def _as_recorded(entry: Attempt | TreeEntry | None, task: Task) -> dict[str, Any]:
    if isinstance(entry, Attempt):
        return {"job": recorded_page(entry)}
    facts = {
        "Task": task.state,
        "Connection": entry and entry.conn_id,
        "Job": task.job.get("job_id"),
        "State": task.job.get("state"),
        # Without the journal the job's env is unknown, so a line of stderr could not be masked.
        "Why": headline(str(task.job.get("reason") or "").partition(" stderr (")[0]),
        "Files": entry.directory if entry else task.job.get("directory"),
    }
    return {"recorded": {name: Mask()(str(value)) for name, value in facts.items() if value}}
