"""Finding what jobs have made, and describing it in references."""

from __future__ import annotations

import asyncio
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import BadResult, NotThere
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.products import Output, each_pattern, patterns_in
from airflow_provider_batch._model.references import (
    LONGEST_PATH,
    Reference,
    cluster_file,
    references_in,
    with_references,
)
from airflow_provider_batch._model.result import check_fits_xcom
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.staged_paths import has_wildcard
from airflow_provider_batch._model.stored import encode
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.identity import Found, identify
from airflow_provider_batch._staging.outputs import matches_of
from airflow_provider_batch._transport.files import Slice

_MAX_NAMES_TOLD = 10
_OURS = (job_directory.STDOUT, job_directory.STDERR)


class Unusable(BadResult):
    """``faults`` says what is wrong with each job's products, by its index."""

    def __init__(self, faults: Mapping[str, str]) -> None:
        more = f" And so for {len(faults) - 1} more jobs." if len(faults) > 1 else ""
        super().__init__(next(iter(faults.values())) + more)
        self.faults = faults


class Missing(Unusable, NotThere):
    pass


async def collect(site: Site, spec: JobSpec, owner: Owner, outputs: Sequence[Output], log: Log) -> list[Output]:
    """
    With their products, and with every reference complete. However many they are, it takes a few round trips.

    :param outputs: the references in their results are ``anchored``
    :raises Unusable: a file is missing, or cannot be referred to
    """
    if not (spec.produces or (spec.reuse and spec.outputs) or any(references_in([each.result for each in outputs]))):
        return list(outputs)
    if spec.produces and len(outputs) == 1 and not outputs[0].index:
        [ran_in] = await site.read([Slice(f"{outputs[0].directory}/{job_directory.RAN_IN}", 0, LONGEST_PATH)])
        outputs = [replace(outputs[0], ran_in=to_text(ran_in.data) if ran_in and ran_in.data[:1] == b"/" else None)]
    return await site.await_files(partial(_look, site, spec, owner, outputs), log)


async def _look(site: Site, spec: JobSpec, owner: Owner, outputs: Sequence[Output]) -> list[Output]:
    places = [each.ran_in or each.directory for each in outputs]
    made = {pattern: await _matches(site, places, pattern) for pattern in patterns_in(spec.produces)}
    patterns = spec.outputs.values() if spec.reuse else ()
    fetched = [await _matches(site, [each.directory for each in outputs], pattern) for pattern in patterns]
    refer = partial(cluster_file, conn_id=site.settings.conn_id)

    def described(number: int, output: Output) -> Output:
        products = spec.produces and each_pattern(spec.produces, lambda name: each_pattern(made[name][number], refer))
        paths = patterns_in([each[number] for each in fetched])
        return replace(output, products=products, fetched=tuple(map(refer, paths)))

    outputs = [described(*each) for each in enumerate(outputs)]
    held = [[each.result, each.products, each.fetched] for each in outputs]
    found = await identify(site, [reference["path"] for reference in references_in(held)])
    if faults := {each.index: fault for each in outputs if (fault := _what_is_missing(each, found))}:
        marks = [Slice(f"{each.directory}/{job_directory.INCOMPLETE}") for each in outputs if each.index in faults]
        first = next(each for each in outputs if each.index in faults)
        [names] = await matches_of(site, [first.ran_in or first.directory], "*")
        if names := [name for name in names if name not in _OURS][:_MAX_NAMES_TOLD]:
            faults[first.index] += f" What is there includes {', '.join(map(repr, names))}."
        raise (Unusable if all(await site.read(marks)) else Missing)(faults)
    return await asyncio.to_thread(_stamped, outputs, found, encode(owner) or None)


async def _matches(site: Site, places: Sequence[str], pattern: str) -> list[str | list[str]]:
    """For each place a path, or for a glob a list. A glob with no match is given as a path, which is then missing."""
    if not has_wildcard(pattern) or not places:
        return [posixpath.join(place, pattern) for place in places]
    matches: list[str | list[str]] = []
    for place, names in zip(places, await matches_of(site, places, pattern), strict=True):
        paths = [posixpath.join(place, name) for name in names if name not in _OURS]
        matches.append(paths if paths and names != [pattern] else posixpath.join(place, pattern))
    return matches


def _what_is_missing(output: Output, found: Mapping[str, Found]) -> str | None:
    place = output.ran_in or output.directory
    for reference in references_in(output.products):
        if reference["path"] not in found:
            return f"The product {posixpath.relpath(reference['path'], place)!r} is missing from {place}."
    for reference in references_in([output.result, output.fetched]):
        if reference["path"] not in found:
            return f"The job's result or outputs name {reference['path']!r}, which is not there."
    return None


def _stamped(outputs: Sequence[Output], found: Mapping[str, Found], made_by: dict[str, Any] | None) -> list[Output]:
    def stamp(reference: Reference) -> Reference:
        return reference | {"identity": found[reference["path"]].identity} | ({"made_by": made_by} if made_by else {})

    stamped, faults = [], {}
    for each in outputs:
        result, products, fetched = with_references([each.result, each.products, each.fetched], stamp)
        stamped.append(replace(each, result=result, products=products, fetched=tuple(fetched)))
        try:
            check_fits_xcom(products, each.directory)
        except BadResult:
            faults[each.index] = f"A product in {each.ran_in or each.directory} has a name that is not UTF-8."
    if faults:
        raise Unusable(faults)
    return stamped
