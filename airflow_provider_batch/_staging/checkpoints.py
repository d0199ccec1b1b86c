"""Checkpoint directories on the submit host. The node's part is ``_runtime/checkpoint.sh``."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Mapping, Sequence

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.checkpoint import Link
from airflow_provider_batch._model.key import Owner, new_key, token_of
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._model.stored import encode
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.job_files import new_directory
from airflow_provider_batch._transport import files

PREFIX = "checkpoint-"
_WORK_DIGITS = 12
_SECONDS = 600

# For each job, three words: its .batch, its link's directory, and what kind of job it is.
_EACH = r"""
shopt -s globstar dotglob nullglob; eval "rows=($(cat))"
for ((row = 0; row < ${#rows[@]}; row += 3)); do
    own=${rows[row]} home=${rows[row + 1]} kind=${rows[row + 2]} latest=0
    for each in "$home"/*; do
        each=${each##*/}
        [[ $each == *[^0-9]* ]] || ((10#$each < latest)) || latest=$((10#$each))
    done
    visit || exit
done
"""
# HTCondor does not delete what the job has deleted, so a checkpoint leaves under one name and returns under another.
_SEND = r"""
visit() {
    local from=$home/$latest to=$own/checkpoint.in
    copy() { rm -rf -- "$to" && { [ ! -d "$from" ] || cp "$1" -- "$from" "$to"; }; }
    copy -Rl 2>/dev/null || copy -Rp
}
"""
_SURVEY = r"""
visit() {
    if [[ $kind == exited && -d $own/checkpoint && ! -L $own/checkpoint ]]; then
        mkdir -p -- "$home" && rm -f -- "$own/changed" && : >"$own/changed" &&
            mv -T -- "$own/checkpoint" "$home/$((latest + 1))" || return
        rm -rf -- "$home/$latest"
    fi
    rm -rf -- "$own/checkpoint.in"
    if [[ $kind == lost && -d $home/$latest ]]; then : >"$home/$latest.lost" || return; fi
    [ "$kind" = users ] || home+=/$latest
    [ ! -e "$own/changed" ] || { echo changed; return; }
    for each in "$home"/**/*; do [ "$each" -nt "$own/link.sh" ] && { echo changed; return; }; done
    echo same
}
"""


async def directory_for(site: Site, owner: Owner, work: str, last: str | None, log: Log) -> str:
    """
    Our directory for this work of a task. All of a task's are side by side, in one that ``clean`` treats as a job's.

    :param last: the one that the task used before, unless it is to start anew
    """
    if last and not await _is_there(site, posixpath.dirname(last)):
        log.warning("The checkpoints in %s are gone from %s, so the work begins again", last, site.transport.host)
        last = None
    if last is None:
        key = new_key(site.settings.deployment, owner, 0)
        base = f"{posixpath.dirname(await new_directory(site, owner, key))}/{PREFIX}{token_of(key)}"
        description = {"version": job_directory.VERSION, "key": key, "owner": encode(owner)}
        await files.write(site.transport, base, {job_directory.DESCRIPTION: json.dumps(description).encode()})
    else:
        base = posixpath.dirname(last)
    directory = f"{base}/{work[:_WORK_DIGITS]}"
    if last is None:
        log.info("Checkpoints are kept in %s", directory)
    elif directory != last:
        log.warning("The work has changed, so its checkpoints are now in %s. The old ones are in %s", directory, last)
    return directory


async def _is_there(site: Site, directory: str) -> bool:
    answer = await files.shell(site.transport, '[ -d "$1" ] || echo gone', directory)
    if answer.returncode:
        raise files.failure(f"Could not look for {directory} on {site.transport.host}", answer)
    return answer.stdout.strip() != b"gone"


async def send(site: Site, links: Mapping[str, Link]) -> None:
    """With file transfer: put each checkpoint into the directory of its job, which is the key."""
    await _visit(site, _SEND, [(place, link, "") for place, link in links.items() if not link.is_users])


async def survey(site: Site, ended: Sequence[tuple[JobStatus, Link]]) -> list[bool]:
    """
    Whether each job has changed its checkpoint. It can be repeated.

    One that has come back by file transfer is put in its place, and one of a lost job is marked to be copied.
    """
    said = await _visit(site, _SURVEY, [(str(status.directory), link, _kind(status, link)) for status, link in ended])
    return [word == b"changed" for word in said]


def _kind(status: JobStatus, link: Link) -> str:
    """Only an exit shows that all files have come back."""
    if link.is_users:
        return "users"
    if status.state is State.LOST:
        return "lost"
    return "exited" if status.exit_code is not None or status.signal else "removed"


async def _visit(site: Site, script: str, rows: Sequence[tuple[str, Link, str]]) -> list[bytes]:
    if not rows:
        return []
    words = (word for place, link, kind in rows for word in (f"{place}/{job_directory.OURS}", link.directory, kind))
    answer = await files.shell(site.transport, script + _EACH, stdin=files.as_words(words), timeout=_SECONDS)
    if answer.returncode:
        raise files.failure(f"Could not work in {rows[0][1].directory} on {site.transport.host}", answer)
    return answer.stdout.split()
