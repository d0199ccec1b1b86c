"""A tree's submissions, recorded in its journal."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence

from airflow_provider_batch._jobs.ledger import Ledger, Refusals
from airflow_provider_batch._jobs.stop import Keys, StopReason, stop_by_key
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import owner_prefix
from airflow_provider_batch._model.stored import encode
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch._tree.state import Event


class JournalLedger(Ledger):
    """Of one try. Each submission has a new key, which can be claimed once, or else is voided."""

    def __init__(self, journal: Journal, this: Try, log: Log, *, is_bounded: bool) -> None:
        self._journal, self._log, self._is_bounded = journal, log, is_bounded
        self._keys = f"{owner_prefix(journal.site.settings.deployment, this.owner)}{this.number}:"
        self._key: str | None = None
        self._claim: dict[str, object] = {}
        self.refusals = journal.state.refusals.get(self._keys, Refusals())

    def turn_to(self, nodes: Sequence[Node], throttle: int | None) -> None:
        """The next submission is for these."""
        self.may_have_copies = False
        ids, attempts = [node.id for node in nodes], [node.attempts + 1 for node in nodes]
        self._claim = {"nodes": ids, "attempts": attempts, "throttle": throttle, "bounded": self._is_bounded}

    def turn_to_pilots(self, pilots: Mapping[str, object]) -> None:
        self.may_have_copies = False
        self._claim = {"pilots": pilots, "bounded": self._is_bounded}

    async def intend(self, key: str, directory: str) -> None:
        self._key = key
        await self._journal.append({"event": "intent", "key": key})

    async def claim(self, handle: JobHandle) -> bool:
        event = {"event": "claim", "handle": handle.to_json(), **self._claim}
        await self._journal.site.retry_outages(lambda: self._journal.append(event), self._log)
        self._key = None
        return handle.key not in self._journal.state.voided

    async def released(self, handle: JobHandle) -> None:
        await self._journal.append({"event": "released", "key": handle.key})

    async def refused(self) -> None:
        events: list[Event] = [{"event": "void", "key": self._key}] if self._key else []
        events.append({"event": "refusal", "nodes": [], "keys": self._keys, "so_far": encode(self.refusals)})
        self._key = None
        with contextlib.suppress(Outage):  # what refuses the jobs may refuse this too, and we still count
            await self._journal.append(*events)


async def void(journal: Journal, keys: Collection[str]) -> None:
    """Make sure that these keys are never claimed, and then cancel their jobs. One that is claimed first is spared."""
    state = journal.state
    if unsettled := [key for key in keys if key in state.intents]:
        await journal.append(*({"event": "void", "key": key} for key in unsettled))
    if doomed := {key for key in keys if key in state.voided}:
        with contextlib.suppress(Outage):  # they never run, and the tree's end sweeps again
            await stop_by_key(journal.site, Keys(doomed), StopReason.HELD_COPY)
