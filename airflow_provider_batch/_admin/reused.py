"""This deployment's files under ``WORK_DIR/reuse``, as ``clean`` sees them. A file's age is that of its last use."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import timedelta

from airflow_provider_batch._admin import inventory
from airflow_provider_batch._admin.referrers import Referrers
from airflow_provider_batch._model.key import NO_DEPLOYMENT
from airflow_provider_batch._site.site import Site

_LATELY_REUSED = "it was lately reused"
_DIRECTORIES_PER_CALL = 16
# Prints "old" for each old file, and the line of each other entry. A file is removed as soon as it is seen to be old,
# so that no task reuses it in between. No file costs a process.
_SWEEP = r"""
visit() (
    cd -- "$1" || exit
    shopt -s dotglob nullglob; LC_ALL=C; IFS=$'\n'; names=(); set -- "$1" ./*; set -f
    for name in "${@:2}"; do [ ! -f "$name" ] || [ -L "$name" ] || [[ $name == *$'\n'* ]] || names+=("$name"); done
    for ((i = 0; i < ${#names[@]}; i += 1000)); do
        old=()
        for row in $(stat -c '%Y %n' "${names[@]:i:1000}"); do
            changed=${row%% *}
            if (((now > changed ? now - changed : 0) >= limit)); then old+=("${row#* }"); printf 'old\n'
            elif [[ $1 != */tasks ]]; then line=; read -r line <"${row#* }"; printf 'entry %s\n' "$line"; fi
        done 2>/dev/null
        ((${#old[@]} == 0)) || $remove -f "${old[@]}"
    done
)
"""


@dataclass(frozen=True)
class Sweep:
    """``faults`` has the first for each directory."""

    old: int
    faults: list[str]


async def sweep(site: Site, older_than: timedelta, referrers: Referrers, *, dry_run: bool) -> Sweep:
    """Remove old entries and notes. The other entries spare their directories, so none outlives its own."""
    base = f"reuse/{site.settings.deployment or NO_DEPLOYMENT}"
    places = await inventory.directories(site, f"{base}/entries/*", f"{base}/tasks")
    script = f"limit={older_than.total_seconds():.0f} remove={':' if dry_run else 'rm'}{_SWEEP}"
    old, faults = 0, dict[str, str]()
    async for place, said in inventory.visits(site, script, places, _DIRECTORIES_PER_CALL):
        for line in filter(None, said.split("\n")):
            word, _, entry = line.partition(" ")
            if word == "old":
                old += 1
            elif word == "entry":
                _spare_for(entry, referrers)
            else:
                faults.setdefault(place, f"{place}: {line}")
    return Sweep(old, list(faults.values()))


def _spare_for(line: str, referrers: Referrers) -> None:
    try:
        entry = json.loads(line)
        is_whole = entry["version"] >= 1 and isinstance(entry["directory"], str) and "value" in entry
    except (ValueError, LookupError, TypeError, RecursionError):
        return
    if is_whole:
        referrers.note(entry["directory"], _LATELY_REUSED)
        referrers.look_in(entry["value"], _LATELY_REUSED)
