"""What an array or a tree hands over when its jobs have ended."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from airflow_provider_batch._jobs.delivery import hand_over
from airflow_provider_batch._jobs.reuse import reused_from
from airflow_provider_batch._model.errors import BadResult
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.products import Delivery, Output
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.stored import decode
from airflow_provider_batch._model.text import storable
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._staging.outputs import MissingOutput, NotRead
from airflow_provider_batch._staging.products import Unusable, collect
from airflow_provider_batch._staging.reuse_entries import Entry, Source
from airflow_provider_batch._tree.commits import revocation
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.state import TreeState

_MAX_SOURCES_TOLD = 20


async def item_outputs(journal: Journal, spec: JobSpec, owner: Owner, log: Log) -> dict[Node, Output]:
    """Of the items whose jobs have succeeded. One that lacks a product fails, so that it can run again."""
    items = journal.state.nodes[0].children
    while True:
        nodes = [node for node in items if node.stage is Stage.COMMITTED and node.directory and not node.is_skipped]
        results = await journal.results([node.result for node in nodes])
        outputs = [  # a pilot's items mostly have one directory
            Output(str(node.index), sys.intern(str(node.directory)), each)
            for node, each in zip(nodes, results, strict=True)
        ]
        try:
            return dict(zip(nodes, await collect(journal.site, spec, owner, outputs, log), strict=True))
        except Unusable as error:
            await _revoke(journal, error.faults, Verdict.FAIL)


def entries_for(outputs: Mapping[Node, Output], owner: Owner) -> list[Entry]:
    return [
        Entry(node.work["key"], output.directory, (output,), Source(owner, node.member))
        for node, output in outputs.items()
        if "key" in node.work
    ]


def sources_of(state: TreeState) -> list[dict[str, Any]] | None:
    """For the XCom ``job``: the tasks that the reused items came from."""
    entries = (node.work["reused"] for node in state.nodes if node.is_reused)
    owners = Counter(Owner(**entry["source"]["owner"]) for entry in entries).most_common(_MAX_SOURCES_TOLD)
    return [reused_from(Source(owner, "")) | {"job_id": None, "items": count} for owner, count in owners] or None


async def deliver_items(
    journal: Journal, spec: JobSpec, owner: Owner, own: Mapping[Node, Output], log: Log
) -> Delivery:
    """For an array that has succeeded. An item whose output is missing or odd fails, so that it can run again."""
    outputs = [
        replace(decode(Entry, node.work["reused"]).value[0], index=str(node.index)) if node.is_reused else own.get(node)
        for node in journal.state.nodes[0].children
    ]
    present = list(filter(None, outputs))
    try:
        await hand_over(journal.site, spec.destinations, spec.publish, owner, present, log)
    except MissingOutput as missing:
        await _revoke(journal, dict.fromkeys(missing.indexes, str(missing)), Verdict.FAIL)
    except (BadResult, NotRead) as error:  # tar and the unpacker name the files
        places = {each.index: "/".join(each.directory.split("/")[-3:]) for each in present}
        if not (blamed := {index: str(error) for index, place in places.items() if f"{place}/" in str(error)}):
            raise
        await _revoke(journal, blamed, Verdict.FAIL if isinstance(error, BadResult) else Verdict.RETRY)
    return Delivery.of(outputs, is_array=True)


async def _revoke(journal: Journal, faults: Mapping[str, str], verdict: Verdict) -> None:
    items = journal.state.nodes[0].children
    await journal.append(*(revocation(items[int(index)], verdict, storable(why)) for index, why in faults.items()))


async def deliver_tree(journal: Journal, spec: JobSpec, owner: Owner, log: Log) -> Delivery:
    """Its products are those of the node whose result it returns."""
    last = journal.state.nodes[0]
    while last.follow_on:
        last = last.follow_on
    if last.is_skipped:
        return Delivery()
    try:
        outputs = await collect(
            journal.site, spec, owner, [Output("", str(last.directory), await journal.result())], log
        )
    except Unusable as error:
        raise BadResult(f"{last.label} succeeded, but its tree fails. {error} Clear `start` to run it again.") from None
    await hand_over(journal.site, {}, spec.publish, owner, outputs, log)
    return Delivery.of(outputs, is_array=False)
