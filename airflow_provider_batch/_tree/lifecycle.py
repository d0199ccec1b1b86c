"""What tasks do to a tree besides driving it: begin it, plan a wave, start over, stop."""

from __future__ import annotations

import heapq
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from airflow_provider_batch._jobs.stop import StopReason, check_stopped, stop
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.key import Owner, owner_prefix
from airflow_provider_batch._model.spec import LONGEST_WORD, JobSpec
from airflow_provider_batch._model.staged_paths import NO_TREE_OUTPUTS
from airflow_provider_batch._model.units import MIB, format_size
from airflow_provider_batch._runtime.python_job import NotJson, as_json
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.inputs import send_inputs
from airflow_provider_batch._staging.outputs import fetch_from
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.dispatch import void
from airflow_provider_batch._tree.journal import Journal, ship_code
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.state import Event

MAX_ITEMS_BYTES = 64 * MIB


@dataclass(frozen=True)
class TreeStart:
    """All that a tree begins from. ``first`` is its first event, and ``modules`` its Python code."""

    definition: Definition
    first: Event
    modules: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_items(cls, definition: Definition, items: Iterable[object]) -> TreeStart:
        texts = [_item_text(item, f"items[{index}]") for index, item in enumerate(items)]
        if len(texts) > definition.max_nodes or sum(map(len, texts)) > MAX_ITEMS_BYTES:
            raise InvalidInput(f"items is past the limit of {definition.max_nodes} or {format_size(MAX_ITEMS_BYTES)}.")
        return cls(definition, {"event": "items", "items": texts})

    @cached_property
    def fingerprint(self) -> str:
        return self.definition.fingerprint(self.first)


def _item_text(item: object, name: str) -> str:
    try:
        text = item if isinstance(item, str) else json.dumps(as_json(item, name), ensure_ascii=False)
    except NotJson as error:
        raise InvalidInput(str(error)) from None
    if "\0" in text or len(text.encode(errors="replace")) > LONGEST_WORD - len("BATCH_ITEM="):
        raise InvalidInput(f"{name} cannot be a variable: it has a NUL character, or is longer than 128 KiB.")
    return text


async def begin(site: Site, owner: Owner, start: TreeStart) -> Journal:
    default_cpus = site.settings.defaults.resources.cpus or 1
    definition = replace(start.definition, default_cpus=default_cpus, begun_from=start.fingerprint)
    if definition.spec.outputs and not definition.is_array:
        raise InvalidInput(NO_TREE_OUTPUTS)
    journal = await Journal.create(site, owner, definition, [start.first])
    await send_inputs(site, definition.spec, journal.directory, None, shared=True)
    await ship_code(journal, start.modules)
    return journal


async def fetch_item_outputs(journal: Journal, spec: JobSpec, log: Log) -> None:
    """For an array that has succeeded."""
    items = [node for node in journal.state.nodes if node.directory]
    jobs = {str(node.index): str(node.directory).removeprefix(f"{journal.directory}/") for node in items}
    await fetch_from(journal.site, spec.destinations, journal.directory, jobs, log)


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
    flags = {"cleared": cleared, "failed": definition.is_array, "since": since, "rules": rules}
    flags |= {"secrets": definition.secrets} if definition.secrets else {}
    await journal.append({"event": "reset", **_speaker(journal, this), **flags})


def _speaker(journal: Journal, this: Try) -> dict[str, object]:
    return {"owner": owner_prefix(journal.site.settings.deployment, this.owner), "try": this.number}


async def close(journal: Journal) -> bool:
    """Give up a tree for a new one, and cancel its jobs. Return whether all of them have ended."""
    site, state = journal.site, journal.state
    if not state.closed:
        await journal.append({"event": "close", "reason": "its task was started afresh"})
    await void(journal, set(state.intents))
    handles = [submission.handle.only(submission.open) for submission in state.submissions.values()]
    if not handles:
        return True
    await stop(site, handles, StopReason.REPLACED)
    shown = (await site.scheduler.query(handles)).statuses
    return all(status.state.is_final for statuses in shown for status in statuses.values())


async def stop_jobs(journal: Journal, this: Try, node: Node | None, why: StopReason) -> None:
    """Cancel the jobs of a task that no longer wants them."""
    site, state = journal.site, journal.state
    own = owner_prefix(site.settings.deployment, this.owner)
    await journal.append({"event": "stop", **({"node": node.id} if node else {}), **_speaker(journal, this)})
    handles = [
        submission.handle.only(
            member for member, each in submission.open.items() if each.after_cancel and node in (None, each)
        )
        for submission in state.submissions.values()
    ]
    results = await stop(site, [handle for handle in handles if handle.members], why)
    await void(journal, [key for key in state.intents if key.startswith(f"{own}{this.number}:")])
    check_stopped(results)
