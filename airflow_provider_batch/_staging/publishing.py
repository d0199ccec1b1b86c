"""Copying products to a directory of the user's on the cluster, each whole or not at all."""

from __future__ import annotations

import hashlib
import posixpath
from collections.abc import Sequence

from airflow_provider_batch._model import job_directory, usage_record
from airflow_provider_batch._model.errors import BadResult, BatchError, InvalidInput
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.products import Output
from airflow_provider_batch._model.references import references_in, with_references
from airflow_provider_batch._model.staged_paths import outermost
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.identity import identify
from airflow_provider_batch._staging.python import environments
from airflow_provider_batch._transport import files

_OURS_IN_WORK_DIR = ("jobs", "trees", "reuse", environments.DIRECTORY, usage_record.DIRECTORY)
# Arguments: the directory, and how this task's hidden one in it begins. stdin has archives: in links/ a
# link to each file, under its new name, and in whole/ a mark for each product that is a directory. One cp follows all
# the links, and only then is anything renamed into place.
_PUBLISH = r"""
export LC_ALL=C; shopt -s dotglob nullglob
links=$(mktemp -d) || exit
trap 'kill $ticker 2>/dev/null; rm -rf -- "$links" "$partial"' EXIT
(cd -- "$links" && tar -x -i -m --no-same-owner --no-same-permissions -f -) && mkdir -p -- "$1" && cd -- "$1" || exit
# An earlier try may still be copying. Once its directory has another name, it can put nothing in place.
for left in "$2"*; do mv -T -- "$left" "$2" 2>/dev/null; rm -rf -- "$2"; done
partial=$PWD/$2${links##*.} old=0
mkdir -- "$partial" || exit
# A copy that prints nothing for minutes is given up.
while sleep 5 >/dev/null && kill -0 $$; do
    now=$(du -sb -- "$partial"); [ "$now" = "$before" ] || echo; before=$now
done 2>/dev/null &
ticker=$!
cp -RL --reflink=auto --preserve=timestamps -- "$links/links" "$partial/new" || exit
place() {
    local fresh=() each name first
    for each in "$partial/new/$1"*; do
        name=$1${each##*/}
        if [[ ! -e ./$name && ! -L ./$name ]]; then fresh+=("$each")
        elif [[ -f $links/whole/$name ]]; then mv -T -- "./$name" "$partial/$((++old))" && mv -T -- "$each" "./$name"
        elif [[ -d $each ]]; then place "$name/"
        else mv -fT -- "$each" "./$name"
        fi || return
    done
    for ((first = 0; first < ${#fresh[@]}; first += 400)); do mv -f -t "./$1" -- "${fresh[@]:first:400}" || return; done
}
# Another task may make the same subdirectory at the same moment.
{ place "" 2>/dev/null || place ""; } && [ -d "$partial/new" ]
"""
_NEAREST = 'until [ -e "${1:-/}" ]; do set -- "${1%/*}"; done; printf %s "${1:-/}"; [[ -d $1/ && -w $1/ ]]'


class NotPublished(BatchError):
    """The products are there, so a retry can finish this without running the job again."""


async def place_to_publish(site: Site, directory: str) -> str:
    """Absolute. Raises ``InvalidInput`` for a place among our own files."""
    paths = await site.paths()
    place = posixpath.normpath(paths.resolve(directory))
    if any(f"{place}/".startswith(f"{paths.work_dir}/{name}/") for name in _OURS_IN_WORK_DIR):
        raise InvalidInput(f"publish={directory!r} lies among our own directories in work_dir. Choose another.")
    return place


async def check_publishable(site: Site, directory: str | None) -> None:
    """Before the work is done, not after."""
    if directory is None:
        return
    place = await place_to_publish(site, directory)
    if (answer := await files.shell(site.transport, _NEAREST, place)).returncode:
        raise InvalidInput(f"publish={directory!r} cannot be used: {answer.out} is no directory that we may write to.")


async def publish(site: Site, directory: str, owner: Owner, outputs: Sequence[Output], log: Log) -> None:
    """What is there already, unchanged, is not copied again."""
    size = int(outputs[-1].index) + 1 if outputs and outputs[-1].index else None
    place = await place_to_publish(site, directory)
    wanted = {name: each for output in outputs for name, each in _named(output).items()}
    beyond = [f"{place}/{size}"] if size is not None else []
    found = await identify(site, [*wanted.values(), *beyond, *(f"{place}/{name}" for name in wanted)])
    if found.keys() & beyond:
        log.warning("%s, and perhaps more, is left from a longer array. It is no part of this result.", *beyond)
    links: list[tuple[str, bytes | files.Link | None]] = []
    new = 0
    for name, path in wanted.items():
        if path not in found:
            raise BadResult(f"{path!r} is gone, so it cannot be published. Clear the task to make it again.")
        if path.startswith(f"{place}/{name}/"):
            raise BadResult(f"{path!r} cannot be published as {place}/{name}, which holds it.")
        if not (there := found.get(f"{place}/{name}")) or there.identity != found[path].identity:
            new += 1
            links += [(f"whole/{name}", b"")] * found[path].is_directory
            # A function may return its own directory, where our files hold its secrets.
            ours = f"links/{name}/{job_directory.OURS}/"
            links += [
                each
                for each in found[path].as_links(path, f"links/{name}").items()
                if not f"{each[0]}/".startswith(ours)
            ]
    if links:
        hidden = f".batch-partial-{hashlib.sha256(repr(owner).encode()).hexdigest()[:12]}-"
        answer = await site.transport.stream(files.script_argv(_PUBLISH, place, hidden), source=files.archives(links))
        if answer.returncode:
            failure = files.failure(f"Could not publish in {place} on {site.transport.host}", answer)
            raise NotPublished(f"{failure} A retry tries again, without running the job.")
    if wanted:
        log.info("Published in %s (files and directories: %d, of which new: %d)", place, len(wanted), new)
    elif outputs:
        log.warning("Nothing was published, since the job has no products. Name them in produces, or return a Path.")


def _named(output: Output) -> dict[str, str]:
    """The products' paths, by their names below where the job ran. One from elsewhere keeps only its last name."""
    named: dict[str, str] = {}
    for reference in references_in(with_references(output.value, lambda each: None if "pickle" in each else each)):
        path, base = reference["path"], f"{(output.ran_in or output.directory).rstrip('/')}/"
        name = path.removeprefix(base) if path.startswith(base) else posixpath.basename(path)
        if not name or (other := named.setdefault(name, path)) != path:
            raise BadResult(f"{path!r} cannot be published" + (f": {other!r} has the same name." if name else "."))
    return {posixpath.join(output.index, name): named[name] for name in outermost(named)}
