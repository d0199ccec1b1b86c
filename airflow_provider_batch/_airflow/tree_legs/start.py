"""The leg of a tree's ``start``."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_provider_batch._airflow.tree_legs.base import TreeLeg
from airflow_provider_batch._tree.lifecycle import Seed


@dataclass
class StartLeg(TreeLeg):
    seed: Seed

    async def advance(self) -> str:
        entry = await self._load()
        if entry and not self._was_cleared(entry) and not self._has_changed(entry, self.seed):
            return entry.directory
        return (await self._begin_afresh(self.seed, entry)).directory
