"""What all nodes of a tree share. Only its rules can change after it has begun."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from airflow_provider_batch._model.pilots import Pilots
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.spec import JobSpec

VERSION = 1
DEFAULT_MAX_NODES = 1_000_000


@dataclass(frozen=True)
class Definition:
    """
    :param spec_fields: what all nodes share. For an array, its command is that of every item.
    :param retries: how often a node runs again after its first attempt
    :param default_cpus: what a node that asks for no number of CPUs is taken to use
    :param default_layout: the connection's defaults for ``nodes``, ``ntasks`` and ``ntasks_per_node``
    :param max_running: for arrays: how many items may run at once
    :param begun_from: the fingerprint of the arguments that began the journal
    :param secrets: the parts of those arguments that labels, logs and reports hide
    :param for_xcom: the result must be one that an XCom can hold
    :param checkpoints: for an array, our directory for those of its items. It outlasts the journal.
    """

    spec_fields: Mapping[str, Any]
    is_array: bool = False
    retries: int = 0
    max_cpus: int | None = None
    max_running: int | None = None
    max_nodes: int = DEFAULT_MAX_NODES
    default_cpus: int = 1
    python: tuple[str, ...] = ("python3",)
    begun_from: str | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)
    for_xcom: bool = True
    default_layout: Resources = Resources()  # noqa: RUF009 (frozen)
    checkpoints: str | None = None
    pilots: Pilots | None = None

    @cached_property
    def spec(self) -> JobSpec:
        return JobSpec(**self.spec_fields)

    def fingerprint(self, first_work: object) -> str:
        """Changes with what the tree would compute or ask for; not with its pace, its patience or its code."""
        what = [self.spec.fingerprint(), self.python, self.max_nodes, self.max_cpus, first_work]
        what += ["pilots"] * bool(self.pilots)
        return hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()[:16]
