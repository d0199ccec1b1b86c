"""What a cluster's nodes can and cannot run. Pure."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._schedulers.slurm.directives import Options
from airflow_provider_batch._schedulers.slurm.notation import expand_hosts

_UNUSABLE = re.compile(r"DOWN|DRAIN|FAIL|FUTURE|NOT_RESPONDING|MAINT|RESERVED|INVAL")
_GPUS = re.compile(r"(?:^|,)gpu:(?:([^,(:]*)[^,(]*:)?(\d+)(?=[,(]|$)")


@dataclass(frozen=True)
class Node:
    """``memory`` and ``disk`` are MiB; ``gres`` is like ``gpu:a100:4(S:0-1),nic:1``."""

    name: str
    state: str
    partitions: Sequence[str]
    features: Sequence[str]
    cpus: int
    memory: int
    gres: str
    disk: int = 0

    @property
    def gpu_types(self) -> set[str]:
        return {gpu_type for gpu_type, _ in _GPUS.findall(self.gres) if gpu_type}

    def size(self, gpu_type: str | None = None) -> Resources:
        """With the GPUs of that type alone."""
        gpus = sum(int(count) for own, count in _GPUS.findall(self.gres) if gpu_type in (None, own))
        return Resources(self.cpus, self.memory, self.disk, gpus)


def shortfall(asked: Resources, nodes: Sequence[Node]) -> str | None:
    """Why these nodes could never run the job, even if all were up and idle. ``asked.gpus`` is for all its nodes."""
    partitions = set(asked.partition.split(",")) if asked.partition else None
    nodes = [node for node in nodes if partitions is None or partitions & set(node.partitions)]
    if not (sizes := {node.name: node.size(asked.gpu_type) for node in nodes}):
        return None
    where = f"partition {asked.partition}" if asked.partition else "the cluster"
    if asked.gpu_type and asked.gpu_type not in (types := sorted({each for node in nodes for each in node.gpu_types})):
        return f"it asks for GPUs of type {asked.gpu_type}, and {where} has {', '.join(types) or 'none with a type'}"
    count = asked.nodes or 1
    per_node = replace(asked, gpus=asked.gpus and math.ceil(asked.gpus / count))
    if unmet := per_node.beyond(sizes.values(), f"node of {where}"):
        return unmet.replace(" GPUs", f" {asked.gpu_type} GPUs") if asked.gpu_type else unmet
    if (wanted := (asked.ntasks or 0) * (asked.cpus or 1)) > (cpus := sum(each.cpus or 0 for each in sizes.values())):
        return f"its {asked.ntasks} tasks need {wanted} CPUs, and {where} has {cpus}"
    return f"it needs {count} nodes, and {where} has {len(sizes)}" if count > len(sizes) else None


def can_spare(avoided: Sequence[str], options: Options, nodes: Sequence[Node]) -> bool:
    """For clients that cannot ask Slurm for a trial: yes if each avoided node has an equal that the job may use."""
    if "reservation" in options or options.get("nodes", "1") != "1" or options.get("ntasks", "1") != "1":
        return False
    excluded, listed = set(expand_hosts(options.get("exclude") or "")), set(expand_hosts(options.get("nodelist") or ""))
    names = set(expand_hosts(",".join(avoided)))
    usable = [node for node in nodes if node.name not in excluded and not _UNUSABLE.search(node.state)]
    usable = [node for node in usable if node.name in listed or not listed]
    lost = [node for node in nodes if node.name in names]
    if len(lost) < len(names) or listed & names:
        return False
    return all(any(_can_replace(other, node) for other in usable) for node in lost)


def _can_replace(other: Node, node: Node) -> bool:
    has_as_much = other.cpus >= node.cpus and other.memory >= node.memory and other.gres == node.gres
    return has_as_much and set(other.partitions) >= set(node.partitions) and set(other.features) >= set(node.features)
