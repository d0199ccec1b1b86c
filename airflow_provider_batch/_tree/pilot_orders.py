"""The shape of a tree's pilots, and what they are given."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from airflow_provider_batch._jobs.submit import Order
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.pilots import Pilots
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._staging.python.code import code_files
from airflow_provider_batch._staging.wrapper import pilot_script, runtime_file
from airflow_provider_batch._tree import chunks
from airflow_provider_batch._tree.journal import Journal, shipped_code
from airflow_provider_batch._tree.packing import Chunk
from airflow_provider_batch._tree.submission import child_results, paths_for, shared_spec, unused_key

_SERVING = "batch_runtime/serving.py"


@dataclass(frozen=True)
class Shape:
    """
    A tree's pilots, within the connection's limits and its own.

    :param item: what one slot has
    :param weight: one pilot's part of ``max_cpus`` or ``max_running``
    :param has_shares: the nodes may not see the tree's directory, so each pilot takes its chunks along
    """

    pilots: Pilots
    item: Resources
    slots: int
    weight: int
    has_shares: bool

    @classmethod
    def of(cls, journal: Journal) -> Shape:
        definition, site = journal.state.definition, journal.site
        assert definition.pilots is not None
        item = definition.spec.resources.over(site.settings.defaults.resources).over(Resources(cpus=1))
        each, most = 1 if definition.is_array else item.cpus or 1, definition.max_running or definition.max_cpus
        slots = definition.pilots.slots_within(item, site.settings.limits)
        slots = min(slots, max(1, most // each)) if most else slots
        weight = min(slots * each, most or slots * each)  # the connection's default may have grown past the limit
        return cls(definition.pilots, item, slots, weight, site.scheduler.may_transfer(definition.spec))


async def chunk_files(journal: Journal, wanted: Sequence[Chunk]) -> list[bytes]:
    definition, nodes = journal.state.definition, [list(chunk.open.values()) for chunk in wanted]
    results = {} if definition.is_array else await child_results(journal, (node for own in nodes for node in own))
    return await asyncio.to_thread(
        lambda: [chunks.chunk_file(definition, journal.directory, own, results) for own in nodes]
    )


async def order_for_pilots(
    journal: Journal, this: Try, shape: Shape, count: int, free: Sequence[Chunk]
) -> tuple[Order, dict[str, Any]]:
    """With what the claim says of them. ``free`` are the chunks that no pilot has, or with shares this pilot's."""
    state, packing = journal.state, journal.state.packing
    definition, share, number = state.definition, free if shape.has_shares else (), len(packing.pilots)
    claim = {"round": packing.round, "weight": shape.weight} | (
        {"share": [each.number for each in share]} if share else {}
    )
    spec = shared_spec(definition, request := shape.pilots.request(shape.item, shape.slots))
    walltime = request.clamp(journal.site.settings.limits)[0].walltime
    settings = {
        "number": number,
        "slots": shape.slots,
        "cpus": shape.item.cpus,
        "gpus": shape.item.gpus or 0,
        "walltime": int(walltime.total_seconds()) if walltime else 0,
        "idle": int(shape.pilots.idle.total_seconds()),
        "chunks": "" if share else f"{journal.directory}/{chunks.OF_TREE}",
        "first": 0 if share else free[0].number,
        "is_share": int(bool(share)),
        "keeps_all": bool(spec.produces or spec.outputs),
    }
    files = {path: to_bytes(text) for path, text in code_files(await shipped_code(journal)).items() if state.code}
    files |= {f"{job_directory.OURS}/{_SERVING}": runtime_file(_SERVING)} if state.code or spec.is_function else {}
    nodes = [node for chunk in share for node in chunk.open.values()]
    results = await child_results(journal, nodes)
    if share:
        files |= {f"{chunks.OF_PILOT}/{own}": data for own, data in enumerate(await chunk_files(journal, share))}
        files[f"{chunks.OF_PILOT}/{chunks.OFFERED}"] = f"{len(share)}\n".encode()
    order = Order(
        spec,
        this.owner,
        *unused_key(journal, this),
        size=count if count > 1 else None,
        files=files,
        shares=journal.directory,
        own_paths=[[path for node in nodes for path in paths_for(node, results.get(node.id))]],
        pilot=pilot_script(spec, settings),
        what=f" as {f'{count} pilots' if count > 1 else 'a pilot'} of {shape.slots} slot{'s' * (shape.slots > 1)}",
    )
    return order, claim
