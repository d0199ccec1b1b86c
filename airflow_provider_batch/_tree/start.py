"""What a tree or an array begins from, and how that becomes a journal."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from airflow_provider_batch._jobs import reuse
from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.plain_json import NotJson, as_json
from airflow_provider_batch._model.references import parse_reference, references_in, with_references
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.secrets import Secrets
from airflow_provider_batch._model.spec import LONGEST_WORD, JobSpec, checked_size
from airflow_provider_batch._model.staged_paths import NO_TREE_OUTPUTS
from airflow_provider_batch._model.stored import encode
from airflow_provider_batch._model.units import MIB, format_size
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import checkpoints
from airflow_provider_batch._staging.inputs import send_inputs
from airflow_provider_batch._staging.publishing import check_publishable
from airflow_provider_batch._staging.python.environments import with_environment
from airflow_provider_batch._staging.references import SettingsOf, pinned
from airflow_provider_batch._transport import files
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.journal import Journal, ship_code
from airflow_provider_batch._tree.nodes import Stage
from airflow_provider_batch._tree.state import Event

MAX_ITEMS_BYTES = 64 * MIB


@dataclass(frozen=True)
class TreeStart:
    """All that a tree begins from. ``first`` is its first event, and ``modules`` its Python code."""

    definition: Definition
    first: Event
    modules: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_items(cls, definition: Definition, items: Iterable[Any]) -> TreeStart:
        """A function's items are JSON values already."""
        if not definition.spec.is_function:
            items = (_for_a_command(item, f"items[{index}]") for index, item in enumerate(items))
        stored = [item if isinstance(item, str) else {"value": item} for item in items]
        size = sum(len(each if isinstance(each, str) else json.dumps(each)) for each in stored)
        if len(stored) > definition.max_nodes or size > MAX_ITEMS_BYTES:
            raise InvalidInput(f"items is past the limit of {definition.max_nodes} or {format_size(MAX_ITEMS_BYTES)}.")
        return cls(definition, {"event": "items", "items": stored})

    @cached_property
    def fingerprint(self) -> str:
        return self.definition.begun_from or self.definition.fingerprint(self.first)

    @property
    def items(self) -> list[Any]:
        return [each if isinstance(each, str) else each["value"] for each in self.first["items"]]


def _for_a_command(item: object, name: str) -> Any:
    """Its text; or its JSON value, if the text must wait for the paths of references."""
    try:
        value = as_json(item, name)
    except NotJson as error:
        raise InvalidInput(str(error)) from None
    has_references = any(references_in(value))
    shown = with_references(value, lambda each: parse_reference(each)["path"]) if has_references else value
    text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
    has_nul = "\0" in text or (has_references and "\\u0000" in text)
    if has_nul or checked_size(text, name) > LONGEST_WORD - len("BATCH_ITEM="):
        raise InvalidInput(f"{name} cannot be a variable: it has a NUL character, or is longer than 128 KiB.")
    return value if has_references else text


async def made_ready(
    site: Site, start: TreeStart, owner: Owner, settings_of: SettingsOf, log: Log, *, is_anew: bool
) -> TreeStart:
    """With its references checked, the items that are reused marked, and what those left to run need."""
    await check_publishable(site, start.definition.spec.publish)
    spec, first = await pinned(site, start.definition.spec, start.first, settings_of)
    has_work = bool(first.get("items", True))
    if spec.reuse:
        items = replace(start, first=first).items
        work = await reuse.work_of(site, spec, items)
        found = await reuse.decide(site, work, owner, Secrets(start.definition.secrets), log, is_anew=is_anew)
        marked = [
            {"value": value, "key": key} | ({"reused": encode(entry)} if entry else {})
            for value, key, entry in zip(items, work.keys, found, strict=True)
        ]
        first, has_work = {**first, "items": marked}, not all(found)
    definition = (
        await _ready_to_run(site, start.definition, spec, owner, log)
        if has_work
        else _with_spec(start.definition, spec)
    )
    return replace(start, definition=replace(definition, begun_from=start.fingerprint), first=first)


async def ready_again(
    journal: Journal, definition: Definition, owner: Owner, settings_of: SettingsOf, log: Log
) -> Definition:
    """For a new try of a journal that has work left."""
    site, items = journal.site, journal.state.nodes[0].children if definition.is_array else ()
    left: Sequence[object] = [node.work.get("value") for node in items if node.stage is not Stage.COMMITTED]
    spec, _ = await pinned(site, definition.spec, left, settings_of)
    return await _ready_to_run(
        site, replace(definition, checkpoints=journal.state.definition.checkpoints), spec, owner, log
    )


async def _ready_to_run(site: Site, definition: Definition, spec: JobSpec, owner: Owner, log: Log) -> Definition:
    ready = _with_spec(definition, await with_environment(site, spec, log))
    if not (definition.is_array and spec.checkpointing and not spec.checkpointing.directory):
        return ready
    [work] = (await reuse.work_of(site, spec)).keys
    return replace(ready, checkpoints=await checkpoints.directory_for(site, owner, work, definition.checkpoints, log))


def _with_spec(definition: Definition, spec: JobSpec) -> Definition:
    return definition if spec is definition.spec else replace(definition, spec_fields=spec.to_json())


async def begin(site: Site, owner: Owner, start: TreeStart) -> Journal:
    defaults = site.settings.defaults.resources
    layout = Resources(nodes=defaults.nodes, ntasks=defaults.ntasks, ntasks_per_node=defaults.ntasks_per_node)
    definition = replace(
        start.definition, default_cpus=defaults.cpus or 1, default_layout=layout, begun_from=start.fingerprint
    )
    if definition.pilots:
        if definition.spec.checkpoint:
            raise InvalidInput("pilots cannot be used with checkpoint: an item that needs one needs a job of its own.")
        options = {**site.settings.defaults.options, **site.scheduler.options_of(definition.spec)}
        definition.pilots.check_fits(definition.spec.resources.over(defaults), options)
    if definition.spec.outputs and not definition.is_array:
        raise InvalidInput(NO_TREE_OUTPUTS)
    directory = f"{(await site.paths()).work_dir}/trees/{secrets.token_hex(8)}"
    try:
        journal = await Journal.create(site, directory, owner, definition, start.first)
        if not journal.state.is_done:
            await send_inputs(site, definition.spec, directory, None, shared=True)
            await ship_code(journal, start.modules)
    except BatchError:
        await files.remove(site.transport, directory)
        raise
    return journal
