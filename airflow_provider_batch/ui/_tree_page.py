"""A tree or an array, as the browser gets it: counts, and only the rows that are unfolded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.status import State
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.state import TreeState
from airflow_provider_batch.links.batch import task_instance_path
from airflow_provider_batch.ui._access import group_of
from airflow_provider_batch.ui._job_page import headline
from airflow_provider_batch.ui._masking import Mask
from airflow_provider_batch.ui._sharing import Glimpse

PAGE = 50
MAX_ROWS = 2000
_UNFOLDED_UP_TO = 40
_FAILURES_UNFOLDED = 5
_BY_STAGE = {Stage.BLOCKED: "waiting", Stage.READY: "waiting", Stage.COMMITTED: "succeeded", Stage.FAILED: "failed"}
_URGENT = ("failed", "held")


class TreePicture:
    """
    A tree at one moment. It is made once for all viewers, and each then pays only for the rows that they see.

    A chain of follow-ons hangs below its first node, after that node's children.
    """

    def __init__(self, state: TreeState, glimpse: Glimpse) -> None:
        self.state, self._problem = state, glimpse.problem
        self._nodes = list(state.nodes)
        seen = [_seen(node, glimpse) for node in self._nodes]
        self._states, self._notes = [each[0] for each in seen], [each[1] for each in seen]
        self._rows = {node: (wave, row) for wave, plan in sorted(state.plans.items()) for row, node in enumerate(plan)}
        self._below: dict[int, list[int]] = {}
        self._counts: dict[int, Counter[str]] = {}
        for node in reversed(self._nodes):  # a node is always younger than the one above it
            if above := node.head or node.parent:
                self._below.setdefault(above.id, []).append(node.id)
                self._counts.setdefault(above.id, Counter()).update(self._with_own(node.id))
        for below in self._below.values():
            below.sort(key=self._urgency)
        self._unfolded = self._unfolded_at_first()

    def page(self, owner: Owner, choices: Mapping[int, int]) -> dict[str, Any]:
        """``choices`` says for some nodes how many of the rows below them to show."""
        definition = self.state.definition
        mask = Mask(definition.spec.env)
        counts = self._counts.get(0, {}) if definition.is_array or not self._nodes else self._with_own(0)
        rows: list[dict[str, Any]] = []
        for row in self._walk(choices):
            if len(rows) == MAX_ROWS:
                break
            rows.append(row if "more" in row else row | self._describe(self._nodes[row["id"]], owner, mask))
        return {
            "title": "Array" if definition.is_array else "Job tree",
            "counts": counts,
            "rows": rows,
            "is_cut": len(rows) == MAX_ROWS,
            "problem": mask(self._why_stopped(mask) or self._problem),
            "actions": ["hold", "release", "cancel"] if self.state.submissions else [],
        }

    def _walk(self, choices: Mapping[int, int]) -> Iterator[dict[str, Any]]:
        pending: list[dict[str, Any]] = [{"id": 0, "depth": -self.state.definition.is_array}] if self._nodes else []
        while pending:
            row = pending.pop()
            if "more" in row:
                yield row
                continue
            below, depth = self._below.get(row["id"], []), row["depth"] + 1
            shown = min(len(below), choices.get(row["id"], PAGE if row["id"] in self._unfolded else 0))
            if row["depth"] >= 0:  # an array's root is not a job
                yield {**row, "below": len(below), "shown": shown}
            if 0 < shown < len(below):
                pending.append({"id": row["id"], "depth": depth, "shown": shown, "more": len(below) - shown})
            pending += [{"id": each, "depth": depth} for each in reversed(below[: min(shown, MAX_ROWS)])]

    def _describe(self, node: Node, owner: Owner, mask: Mask) -> dict[str, Any]:
        mask = self._mask_for(node, mask)
        wave, index = self._rows.get(node.id, (None, None))
        return {
            "label": mask.label(node),
            "state": self._states[node.id],
            "note": mask(headline(self._notes[node.id]))[:300],
            "is_follow_on": node.head is not None,
            "attempts": node.attempts,
            "counts": self._counts.get(node.id, {}),
            "row": wave and task_instance_path(owner.dag_id, owner.run_id, f"{group_of(owner)}.wave_{wave}", index),
        }

    def _mask_for(self, node: Node, mask: Mask) -> Mask:
        return Mask(self.state.definition.spec.env, node.work["env"]) if "env" in node.work else mask

    def _why_stopped(self, mask: Mask) -> str:
        if not (reason := self.state.closed):
            return ""
        if quoted := re.search(r"#(\d+) ", reason):  # a label; that of an item is numbered one below its id
            number = int(quoted[1])
            for node in self._nodes[number : number + 2]:
                reason = reason.replace(node.label, self._mask_for(node, mask).label(node))
        return f"It was stopped, because {reason}."

    def _with_own(self, node_id: int) -> dict[str, int]:
        counts, own = dict(self._counts.get(node_id, ())), self._states[node_id]
        return counts | {own: counts.get(own, 0) + 1}

    def _urgency(self, node_id: int) -> tuple[bool, bool, int]:
        counts = self._with_own(node_id)
        return "failed" not in counts, "held" not in counts, node_id

    def _unfolded_at_first(self) -> set[int]:
        """All of a small tree; of a large one, the root and the ways to the first nodes in trouble."""
        if len(self._nodes) <= _UNFOLDED_UP_TO:
            return set(self._below)
        unfolded = {0}
        troubled = [node for urgent in _URGENT for node in self._nodes if self._states[node.id] == urgent]
        for node in troubled[:_FAILURES_UNFOLDED]:
            while (above := node.head or node.parent) and above.id not in unfolded:
                unfolded.add(above.id)
                node = above
        return unfolded


def _seen(node: Node, glimpse: Glimpse) -> tuple[str, str]:
    """A node's state and why. Only the journal can call it succeeded or failed."""
    if node.stage is not Stage.CLAIMED or node.submission is None:
        return _BY_STAGE[node.stage], node.failure.message if node.failure else "reused" * node.is_reused
    shown = glimpse.jobs.get(node.submission.handle.key)
    if shown is None:
        return "submitted", ""
    status = shown.get(node.member)
    if status is None or status.state.is_final:
        return str(State.RUNNING), "finishing"
    return str(status.state), status.reason
