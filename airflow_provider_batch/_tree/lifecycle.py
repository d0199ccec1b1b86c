"""What tasks do to a tree besides driving it: plan a wave, start over, stop."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
from collections.abc import Collection

from airflow_provider_batch._jobs.stop import Keys, StopReason, cancel_and_wait, check_stopped, stop, stop_by_key
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import Outage, Unreadable
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import (
    attempt_of,
    is_key_of_tree,
    owner_prefix,
    run_prefix,
)
from airflow_provider_batch._model.status import ActionResult
from airflow_provider_batch._model.stored import encode
from airflow_provider_batch._site.log import Log, unless_damaged
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.journal import Journal, fence
from airflow_provider_batch._tree.ledger import void
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.state import TreeState

_RECORD_SECONDS = 2  # Airflow gives a stopped worker five


async def plan(journal: Journal, wave: int, most: int) -> list[Node]:
    """The nodes of a wave: those that it had before, at their places, then the ready ones that fit."""
    state = journal.state
    planned = state.plans.get(wave, {})
    room = state.room
    if room is not None:
        pending = [state.nodes[each] for each in planned if state.nodes[each].stage in (Stage.READY, Stage.FAILED)]
        room -= sum(state.weight_of(node.request) for node in pending)
    admitted: list[int] = []
    for node_id in heapq.merge(*(sorted(group) for group in state.ready.values())):
        if state.closed or len(planned) + len(admitted) >= most:
            break
        weight = state.weight_of(state.nodes[node_id].request)
        if node_id not in planned and (room is None or weight <= room):
            admitted.append(node_id)
            room = room and room - weight
    if admitted:
        await journal.append({"event": "plan", "wave": wave, "nodes": admitted})
    return [state.nodes[node_id] for node_id in state.plans.get(wave, ())]


async def reset_node(journal: Journal, this: Try, node: Node, *, cleared: bool, with_finish: bool) -> None:
    """For a row's new try. A clear gives the node new retries, and cancels its job if it has one."""
    flags = {"node": node.id, "cleared": cleared, "failed": False, "with_finish": with_finish}
    await journal.append({"event": "reset", **_speaker(journal, this), **flags})


async def reset(journal: Journal, this: Try, definition: Definition, *, cleared: bool, since: int) -> None:
    """
    For a new try of ``finish`` or of an array, with the task's present rules.

    A clear cancels the jobs in flight, and gives failed nodes new retries, unless their own row has done so ``since``
    this position. An array's retry gives them to the items that may be retried.
    """
    rules = {name: getattr(definition, name) for name in ("spec_fields", "retries", "max_running")}
    rules |= {"checkpoints": definition.checkpoints} if definition.checkpoints else {}
    rules |= {"pilots": encode(definition.pilots)} if definition.pilots else {}
    flags = {"cleared": cleared, "failed": definition.is_array, "since": since, "rules": rules}
    flags |= {"secrets": definition.secrets} if definition.secrets else {}
    await journal.append({"event": "reset", **_speaker(journal, this), **flags})


def _speaker(journal: Journal, this: Try) -> dict[str, object]:
    return {"owner": owner_prefix(journal.site.settings.deployment, this.owner), "try": this.number}


async def see_gone(site: Site, directory: str, this: Try, log: Log) -> None:
    """Give up a tree for a new one. Return only when none of its jobs can run any more."""
    with unless_damaged(log):
        return await _close(await Journal.open(site, directory), log)
    await fence(site, directory)
    return await cancel_and_wait(site, [], _keys_of(site, directory, this, (), with_rows=True), log)


async def _close(journal: Journal, log: Log) -> None:
    site, state = journal.site, journal.state
    if state.is_done and not (state.unconfirmed or state.submissions):
        return
    try:
        if not state.closed:
            await journal.append({"event": "close", "reason": "its task was started afresh"})
    except Outage:  # until that is on record, another driver may add more
        await stop(site, _in_queue(state), StopReason.REPLACED)
        raise
    await cancel_and_wait(site, _in_queue(state), Keys(state.intents), log)


async def cancel_all(journal: Journal, words: str) -> list[ActionResult]:
    """Fail all that has not ended, whatever retries it has left. A clear runs just that again."""
    try:
        await journal.append({"event": "cancel", "message": f"It was {words}."})
    finally:  # stopping needs no write
        results = await stop(journal.site, open_jobs(journal.state), StopReason.REQUESTED, words)
    return results


def open_jobs(state: TreeState) -> list[JobHandle]:
    return [each.handle.only(each.open) for each in state.submissions.values()]


def _in_queue(state: TreeState) -> list[JobHandle]:
    submissions = (state.submissions | state.unconfirmed).values()
    return [each.handle.only([*each.open, *each.unconfirmed]) for each in submissions]


def _keys_of(site: Site, directory: str, this: Try, known: Collection[str], *, with_rows: bool) -> Keys:
    """A task's jobs in a tree up to this try, perhaps with those of the tree's other tasks. It needs no file."""
    deployment, owner = site.settings.deployment, this.owner
    own = owner_prefix(deployment, owner)

    def is_meant(key: str) -> bool:
        is_in_tree = key in known or is_key_of_tree(key, directory)
        if key.startswith(own):  # the first release's keys do not tell their tree
            return 0 < attempt_of(key) <= this.number and (is_in_tree or deployment is not None)
        return with_rows and is_in_tree

    return Keys([run_prefix(deployment, owner.dag_id, owner.run_id)], is_meant)


async def stop_jobs(site: Site, directory: str, this: Try, node_id: int | None, why: StopReason) -> None:
    """Cancel the jobs of a task that no longer wants them. After an ``Outage``, call it again to put that on record."""
    known: set[str] = set()

    async def record() -> Journal:
        journal = await Journal.open(site, directory)
        known.update(journal.state.submissions)
        scope = {} if node_id is None else {"node": node_id}
        await journal.append({"event": "stop", **scope, **_speaker(journal, this)})
        return journal

    recording = asyncio.ensure_future(record())
    if not (await asyncio.wait([recording], timeout=_RECORD_SECONDS))[0]:
        with contextlib.suppress(Outage):
            await stop_by_key(site, _keys_of(site, directory, this, known, with_rows=False), why)
    try:
        journal = await recording
    except (Outage, Unreadable) as error:
        await stop_by_key(site, _keys_of(site, directory, this, known, with_rows=node_id is None), why)
        if isinstance(error, Outage):
            raise
        return
    state = journal.state
    handles = [
        each.handle.only(
            member for member, node in each.open.items() if node.after_cancel and node_id in (None, node.id)
        )
        for each in state.submissions.values()
    ]
    handles += [each.handle.only(each.unconfirmed) for each in state.unconfirmed.values() if node_id is None]
    results = await stop(site, [handle for handle in handles if handle.members], why)
    own = f"{owner_prefix(site.settings.deployment, this.owner)}{this.number}:"
    await void(journal, [key for key in state.intents | state.voided if key.startswith(own)])
    check_stopped(results)
