"""The leg of a tree's ``plan_N``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from airflow_provider_batch._airflow.tree_legs.base import TreeLeg
from airflow_provider_batch._tree import lifecycle
from airflow_provider_batch._tree.journal import Journal


@dataclass
class PlanLeg(TreeLeg):
    directory: str
    wave: int
    most: int

    async def advance(self) -> list[dict[str, Any]]:
        nodes = await lifecycle.plan(await Journal.open(self.site, self.directory), self.wave, self.most)
        self.log.info("Wave %d has %d nodes", self.wave, len(nodes))
        return [{"journal": self.directory, "id": node.id, "label": node.label} for node in nodes]
