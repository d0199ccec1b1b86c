"""``reuse``: which work an earlier run has done already, and remembering the work that this one does."""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_provider_batch._model import job_directory, work
from airflow_provider_batch._model.errors import InvalidInput, MissingCommand, Outage
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.products import Output
from airflow_provider_batch._model.references import references_in, with_references
from airflow_provider_batch._model.secrets import Secrets
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.stored import encode
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import reuse_entries, user_file
from airflow_provider_batch._staging.identity import identify
from airflow_provider_batch._staging.inputs import contents_of_inputs
from airflow_provider_batch._staging.references import as_they_are
from airflow_provider_batch._staging.reuse_entries import Entry, LastRun, Source

_MAX_REASONS_TOLD = 10
_KEY_START = 12


@dataclass(frozen=True)
class Work:
    """``keys`` has one for a job, or one for each item. ``own`` is a digest of each item alone."""

    parts: work.Parts
    keys: list[str]
    own: list[str]


async def work_of(site: Site, spec: JobSpec, items: Sequence[Any] | None = None) -> Work:
    """All references have their identities of now."""
    contents = await asyncio.to_thread(contents_of_inputs, spec)
    if source := await user_file.read(site, spec):
        contents[f"the text of {spec.kind}"] = source.text
    parts = await asyncio.to_thread(work.parts_of, spec, site.settings.conn_id, contents)
    shared = work.key_of(parts)
    if items is None:
        return Work(parts, [shared], [])
    has_index = work.needs_index(spec)
    pairs = [work.item_keys(shared, item, index if has_index else None) for index, item in enumerate(items)]
    return Work(parts, _numbered([key for key, _ in pairs]), _numbered([own for _, own in pairs]))


def _numbered(digests: Sequence[str]) -> list[str]:
    """Equal items each have a job of their own, and so an entry."""
    seen: Counter[str] = Counter()
    numbered = []
    for each in digests:
        numbered.append(f"{each}-{seen[each]}" if seen[each] else each)
        seen[each] += 1
    return numbered


async def decide(
    site: Site, wanted: Work, owner: Owner, secrets: Secrets, log: Log, *, is_anew: bool
) -> list[Entry | None]:
    """
    For each key, the entry that stands in for it. The log says where they came from, and why the others have none.

    :param is_anew: the task was cleared after it had succeeded, so its entries are given up
    """
    then = reuse_entries.REMOVE if is_anew else reuse_entries.TOUCH
    entries, before = await asyncio.gather(
        reuse_entries.read_entries(site, wanted.keys, then), reuse_entries.read_last_run(site, owner)
    )
    if is_anew:
        log.info("Nothing is reused, since the task was cleared after it had succeeded")
    faults = await _faults(site, entries := {} if is_anew else entries)
    found = [None if key in faults else entries.get(key) for key in wanted.keys]
    parts = {secrets.hide(name): each for name, each in wanted.parts.items()}
    items = {own: key[:_KEY_START] for own, key in zip(wanted.own, wanted.keys, strict=False)}
    now = LastRun(reuse_entries.notes_key(owner), parts, items)
    if not is_anew:
        _tell(wanted, found, faults, before, now, log)
    if now != before:
        await _write(site, [now], log)
    return found


async def _faults(site: Site, entries: Mapping[str, Entry]) -> dict[str, str]:
    """By key, why an entry no longer holds."""
    held = {
        key: list(references_in([[each.result, each.products, each.fetched] for each in entry.value]))
        for key, entry in entries.items()
    }
    found = await identify(site, [each["path"] for references in held.values() for each in references])
    return {
        key: f"its product {path} {'was altered' if path in found else 'is gone'}"
        for key, references in held.items()
        for each in references
        if (path := each["path"]) not in found or found[path].identity != each["identity"]
    }


def _tell(
    wanted: Work,
    found: Sequence[Entry | None],
    faults: Mapping[str, str],
    before: LastRun | None,
    now: LastRun,
    log: Log,
) -> None:
    changes = work.differences(before.parts, now.parts) if before else "the task has not run with reuse before"

    def why_not(index: int) -> str:
        if reason := faults.get(key := wanted.keys[index]) or changes:
            return reason
        if before and wanted.own and (earlier := before.items.get(wanted.own[index])) != key[:_KEY_START]:
            return "a file of the item, or its index, has changed" if earlier else "the item is new"
        return "the work is that of the last run, but no success of it is on record"

    if not wanted.own:
        for entry in found:
            if entry:
                log.info("Reusing the work of %s. Its directory is %s", _in_words(entry.source), entry.directory)
            else:
                log.info("Not reused: %s", why_not(0))
        return
    for owner, count in Counter(each.source.owner for each in found if each).most_common(_MAX_REASONS_TOLD):
        log.info("Reusing %d of %d items from %s", count, len(found), _in_words(Source(owner, "")))
    missed: dict[str, list[int]] = {}
    for index in (index for index, entry in enumerate(found) if entry is None):
        missed.setdefault(why_not(index), []).append(index)
    for reason, indexes in list(missed.items())[:_MAX_REASONS_TOLD]:
        more = f" and {len(indexes) - _MAX_REASONS_TOLD} more" if len(indexes) > _MAX_REASONS_TOLD else ""
        log.info("Not reused, %s%s: %s", ", ".join(f"#{each}" for each in indexes[:_MAX_REASONS_TOLD]), more, reason)
    if len(missed) > _MAX_REASONS_TOLD:
        log.info("Not reused for %d more reasons", len(missed) - _MAX_REASONS_TOLD)


def _in_words(source: Source) -> str:
    owner, job = source.owner, f"job {source.job_id}, of " if source.job_id else ""
    return f"{job}task {owner.task_id!r} in run {owner.run_id!r} of DAG {owner.dag_id!r}"


def reused_from(source: Source) -> dict[str, Any]:
    """For the XCom ``job``."""
    return encode(source.owner, complete=True) | {"job_id": source.job_id}


async def remember(
    site: Site, spec: JobSpec, items: Sequence[Any] | None, made: Sequence[Entry], secrets: Secrets, log: Log
) -> None:
    """
    Write the entries of jobs that have succeeded. Each has the key that its work had when it was submitted.

    :param spec: with ``items``, as the task gives them. Their files are looked at once more.
    """
    if not made:
        return
    try:
        pin = await as_they_are(site, [*spec.references, *references_in(items)])
        keys = set((await work_of(site, spec.with_references(pin), with_references(items, pin))).keys)
    except MissingCommand:
        raise
    except InvalidInput as error:
        log.warning("The work is not kept for reuse. %s", error)
        return
    if changed := sum(entry.key not in keys for entry in made):
        log.warning("The work of %d of %d jobs is not kept for reuse: an input changed meanwhile", changed, len(made))
    made = [entry for entry in made if entry.key in keys and not await _is_overwritten(site, entry.value[0], log)]
    if secrets and len(made) > len(clean := [each for each in made if not _has_secret(each, secrets)]):
        log.warning("The work of %d jobs is not kept for reuse: their results hold a secret", len(made) - len(clean))
        made = clean
    # An earlier try saw the products when they were new. They may have been altered since.
    known = await reuse_entries.read_entries(site, [entry.key for entry in made], reuse_entries.LEAVE)
    if new := [each for each in made if each.key not in known or known[each.key].directory != each.directory]:
        await _write(site, new, log)


async def _is_overwritten(site: Site, output: Output, log: Log) -> bool:
    """In a directory that jobs share, another may have written a product since this one ended."""
    if output.ran_in is None:
        return False
    record = f"{output.directory}/{job_directory.EXIT_RECORD}"
    found = await identify(site, [record, *(each["path"] for each in references_in(output.products))])
    late = [path for path, each in found.items() if record in found and each.changed_at > found[record].changed_at]
    if late:
        log.warning("The work is not kept for reuse: %s was changed after the job had ended", late[0])
    return bool(late)


def _has_secret(entry: Entry, secrets: Secrets) -> bool:
    text = json.dumps(encode(entry))
    return secrets.hide(text) != text


async def _write(site: Site, records: Sequence[Entry | LastRun], log: Log) -> None:
    try:
        await reuse_entries.write(site, records)
    except Outage as outage:  # that costs only time, in a later run
        log.warning("The work may not be kept for reuse. %s", outage)
