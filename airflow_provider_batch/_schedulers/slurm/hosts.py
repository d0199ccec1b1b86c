"""Slurm's host lists, and whether a job can do without some nodes. Pure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from airflow_provider_batch._schedulers.slurm.options import Options

_UNUSABLE = re.compile(r"DOWN|DRAIN|FAIL|FUTURE|NOT_RESPONDING|MAINT|RESERVED|INVAL")


@dataclass(frozen=True)
class Node:
    name: str
    state: str
    partitions: Sequence[str]
    features: Sequence[str]
    cpus: int
    memory: int
    gres: str


def split(text: str) -> tuple[str, ...]:
    """``a,b[1,3]`` as ``a`` and ``b[1,3]``."""
    return tuple(re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text))


def expand(text: str) -> list[str]:
    """``a,b[01-02]`` as ``a``, ``b01`` and ``b02``."""
    names = []
    for item in split(text):
        if match := re.fullmatch(r"(.*?)\[([\d,-]+)\](.*)", item):
            for first, last in re.findall(r"(\d+)(?:-(\d+))?", match[2]):
                for number in range(int(first), int(last or first) + 1):
                    names += expand(f"{match[1]}{number:0{len(first)}}{match[3]}")
        else:
            names.append(item)
    return names


def can_spare(avoided: Sequence[str], options: Options, nodes: Sequence[Node]) -> bool:
    """For clients that cannot ask Slurm for a trial: yes if each avoided node has an equal that the job may use."""
    if "reservation" in options or options.get("nodes", "1") != "1" or options.get("ntasks", "1") != "1":
        return False
    excluded, listed = set(expand(options.get("exclude") or "")), set(expand(options.get("nodelist") or ""))
    names = set(expand(",".join(avoided)))
    usable = [node for node in nodes if node.name not in excluded and not _UNUSABLE.search(node.state)]
    usable = [node for node in usable if node.name in listed or not listed]
    lost = [node for node in nodes if node.name in names]
    if len(lost) < len(names) or listed & names:
        return False
    return all(any(_can_replace(other, node) for other in usable) for node in lost)


def _can_replace(other: Node, node: Node) -> bool:
    has_as_much = other.cpus >= node.cpus and other.memory >= node.memory and other.gres == node.gres
    return has_as_much and set(other.partitions) >= set(node.partitions) and set(other.features) >= set(node.features)
