"""The references that a job is given: checked before it is submitted, and carried where the nodes cannot see them."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput, MissingCommand
from airflow_provider_batch._model.job_directory import CARRIED
from airflow_provider_batch._model.references import (
    Reference,
    maker_of,
    parse_reference,
    references_in,
    with_references,
)
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.identity import Found, identify
from airflow_provider_batch._transport import files

SettingsOf = Callable[[str], Awaitable[Settings]]
Pin = Callable[[Reference], Reference]

_WAY_ROUND = "Bring it to the worker with BatchHook.fetch, and send it on with inputs."


async def check_references(site: Site, given: Iterable[Reference], settings_of: SettingsOf, *, deep: bool) -> Pin:
    """
    Raise ``InvalidInput`` unless this connection sees each of these files.

    :param deep: as for ``identify``
    :returns: what gives each of them its absolute path, and the identity that it has now
    """
    own = site.settings.conn_id
    references = [parse_reference(each) for each in given]
    foreign: dict[str, list[Reference]] = defaultdict(list)
    for each in references:
        if each["conn_id"] not in (None, own):
            foreign[each["conn_id"]].append(each)
    paths, found = await _look(site, references, deep=deep or bool(foreign))
    for conn_id, theirs in foreign.items():
        await _check_same(site, conn_id, theirs, paths, found, settings_of)
    _check_present(site, references, paths, found)

    def pin(reference: Reference) -> Reference:
        path = paths[reference["path"]]
        return parse_reference(reference) | {"path": path, "identity": found[path].identity}

    return pin


async def as_they_are(site: Site, references: Sequence[Reference]) -> Pin:
    """Like ``check_references``, for some that have passed it before. One that is gone now has an empty identity."""
    paths, found = await _look(site, references, deep=True)

    def pin(reference: Reference) -> Reference:
        path = paths[reference["path"]]
        return reference | {"path": path, "identity": found[path].identity if path in found else ""}

    return pin


async def _look(site: Site, references: Sequence[Reference], *, deep: bool) -> tuple[dict[str, str], dict[str, Found]]:
    """Each path as it is here, by the path as it is written; and what is there."""
    written = [each["path"] for each in references]
    home = (await site.paths()).home if any(path.startswith("~") for path in written) else ""
    paths = {path: posixpath.normpath(home + path.removeprefix("~") if path[0] == "~" else path) for path in written}
    return paths, await identify(site, paths.values(), deep=deep)


def _check_present(
    site: Site, references: Sequence[Reference], paths: Mapping[str, str], found: Mapping[str, Found]
) -> None:
    if not (gone := {path: each for each in references if (path := paths[each["path"]]) not in found}):
        return
    path, first = next(iter(gone.items()))
    where = f"on the connection {site.settings.conn_id!r} ({site.transport.host})"
    more = f" The same goes for {len(gone) - 1} more: {', '.join(map(repr, [*gone][1:6]))}." if len(gone) > 1 else ""
    if maker := maker_of(first):
        advice = "clear that task to make it again, or if a later run has reused it, the task that did"
        raise InvalidInput(f"{path!r} is gone {where}. It came from {maker}: {advice}.{more}")
    glob = ' A reference takes no glob. A job with cwd and produces="*.fq" returns one for each match.' * ("*" in path)
    raise InvalidInput(f"{path!r} does not exist {where}, or cannot be read.{more}{glob}")


async def _check_same(
    site: Site,
    conn_id: str,
    references: Sequence[Reference],
    paths: Mapping[str, str],
    found: Mapping[str, Found],
    settings_of: SettingsOf,
) -> None:
    """The other connection is asked only about files that are not here just as the reference has them."""

    def refusal(reference: Reference, why: str) -> InvalidInput:
        return InvalidInput(f"{reference['path']!r} is on the connection {conn_id!r}, and {why}")

    def here(reference: Reference) -> str | None:
        return seen.identity if (seen := found.get(paths[reference["path"]])) else None

    own = site.settings.conn_id
    if pickle := next((each for each in references if "pickle" in each), None):
        raise refusal(pickle, f"is a pickle, which never crosses to another. Return a Path, or run both on {own!r}.")
    if not (unsure := [each for each in references if here(each) is None or here(each) != each.get("identity")]):
        return
    try:
        settings = await settings_of(conn_id)
    except MissingCommand:
        raise
    except InvalidInput as error:
        raise refusal(unsure[0], f"{own!r} does not see that file. {_WAY_ROUND} {error}") from None
    async with Site(settings, create=False) as other:
        their_paths, there = await _look(other, unsure, deep=True)
        _check_present(other, unsure, their_paths, there)
    for each in unsure:
        if here(each) != there[their_paths[each["path"]]].identity:
            raise refusal(each, f"{own!r} does not see the same file at that path. {_WAY_ROUND}")


async def pinned(site: Site, spec: JobSpec, values: Any, settings_of: SettingsOf) -> tuple[JobSpec, Any]:
    """A spec, and JSON values that its jobs are given, with their references checked and complete."""
    own = list(references_in(values))
    pin = await check_references(site, [*spec.references, *own], settings_of, deep=spec.reuse or bool(spec.checkpoint))
    return spec.with_references(pin), with_references(values, pin) if own else values


def carried_beside(directory: str) -> str:
    return f"{directory}.{CARRIED}"


async def lay_out_for_transfer(
    site: Site, directory: str, shared: Collection[str], each_own: Mapping[int, Collection[str]]
) -> None:
    """
    Make the links that HTCondor follows. It follows none to a directory, so each file gets its own.

    :param each_own: by index, the paths that only one job of an array needs
    """
    wanted = {CARRIED: shared} | {f"{CARRIED}.{index}": paths for index, paths in each_own.items()}
    found = await identify(site, [path for paths in wanted.values() for path in paths])
    links: dict[str, files.Link | None] = dict.fromkeys(wanted)
    for root, paths in wanted.items():
        for path in filter(found.__contains__, paths):  # a tree's node may name a file for another to write
            links |= found[path].as_links(path, root + path)
    await files.write(site.transport, carried_beside(directory), links)
