"""A tree or an array, as the browser gets it: sums over all its nodes, and a few rows."""

from __future__ import annotations

import heapq
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.status import State
from airflow_provider_batch._tree.history import History
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch.links.batch import task_instance_path
from airflow_provider_batch.ui._access import group_of
from airflow_provider_batch.ui._groups import Groups, cause_and_message
from airflow_provider_batch.ui._jobs import UNDER_WAY
from airflow_provider_batch.ui._labels import Shortener, full_text
from airflow_provider_batch.ui._masking import Mask
from airflow_provider_batch.ui._node_states import NodeStates
from airflow_provider_batch.ui._outline import MAX_ROWS, PAGE, Outline
from airflow_provider_batch.ui._search import Search, Texts, matching
from airflow_provider_batch.ui._sharing import Glimpse
from airflow_provider_batch.ui._totals import Span, over_time, totals_of

_LONGEST_NOTE, _LONGEST_TEXT = 600, 2000
_SLOWEST = 5
_SAMPLE = 200
_MOST_PILOTS = 200


class TreePicture:
    """
    A tree at one moment. It is made once for all viewers, and each then pays only for what they ask.

    The event loop goes on changing ``history``, so ``__init__`` copies what the methods go through in their thread.
    """

    def __init__(
        self,
        history: History,
        glimpse: Glimpse,
        in_pilots: Mapping[int, str],
        pilot_memory: int | None,
        written: frozenset[str],
        before: TreePicture | None,
    ) -> None:
        self.moment = (history.position, glimpse, in_pilots)
        self._history, self._definition, self._glimpse = history, history.definition, glimpse
        self._nodes, self._runs, self._pilots = list(history.nodes), list(history.runs), list(history.packing.pilots)
        self._see, self._pilot_memory = NodeStates(history, glimpse, in_pilots), pilot_memory
        self._seen = list(map(self._see, self._nodes))
        self._in_queue = [node for each in history.submissions.values() for node in each.open.values()]
        self._rows = {node: (wave, at) for wave, plan in sorted(history.plans.items()) for at, node in enumerate(plan)}
        self._first = int(self._definition.is_array)  # an array's root is not a job
        self._written, self._mask = written, Mask(self._definition.spec.env, written=written)
        self._texts: Texts = before._texts if before else Texts()
        self._groups_before: Groups | None = vars(before).get("_groups") if before else None

    @property
    def state(self) -> str:
        """Of the whole."""
        if self._history.is_done:
            return "succeeded"
        if self._history.closed or self._history.is_stopped:
            return "stopped"
        if not (self._in_queue or self._history.ready or self._history.packing.chunks):
            return "failed"
        return next((state for state in ("running", "held") if state in self._states), "queued")

    def page(
        self, owner: Owner, choices: Mapping[int, int], search: Search, chosen: Node | None, *, with_totals: bool
    ) -> dict[str, Any]:
        """With a search the rows are one page of a flat list, and otherwise an outline."""
        found = None if search == Search() else self._found(search)
        start = min(search.start or 0, max(0, len(found or ()) - 1) // PAGE * PAGE)
        rows = self._outline.rows(choices) if found is None else [{"id": each} for each in found[start : start + PAGE]]
        shown = [self._nodes[row["id"]] for row in rows if "more" not in row]
        sample = self._nodes[self._first :: max(1, len(self._nodes) // _SAMPLE)]
        shorten = Shortener({self._text_of(node) for node in {*shown, *sample}})
        return {
            "title": "Array" if self._definition.is_array else "Job tree",
            "is_array": self._definition.is_array,
            "state": self.state,
            "rows": [
                row if "more" in row else row | self._describe(self._nodes[row["id"]], owner, shorten) for row in rows
            ],
            "is_cut": len(rows) == MAX_ROWS,
            "found": None if found is None else {"count": len(found), "start": start, "page": PAGE},
            "chosen": chosen and self._describe(chosen, owner, shorten) | self._in_detail(chosen),
            "slowest": [self._describe(self._nodes[each], owner, shorten) for each in self._slowest],
            "problem": self._mask(self._why_stopped() or self._glimpse.problem),
            "actions": self._actions(),
            **self._summary,
            **(self._totals if with_totals else {}),
        }

    @cached_property
    def _summary(self) -> dict[str, Any]:
        return {
            "counts": Counter(self._states[self._first :]),
            "reused": sum(note == "reused" for _, note in self._seen),
            "failures": self._groups.failures(self._mask_for),
            "waits": self._groups.waits(self._mask_for),
            "pilots": [self._pilot_row(each.job, each.items) for each in self._pilots[-_MOST_PILOTS:]],
        }

    @cached_property
    def _totals(self) -> dict[str, Any]:
        runs = self._runs
        return {"totals": totals_of(runs, self._pilot_memory), "over_time": over_time(runs, self._live_spans())}

    @cached_property
    def _states(self) -> list[str]:
        return [state for state, _ in self._seen]

    @cached_property
    def _outline(self) -> Outline:
        return Outline(self._nodes, self._states, is_array=self._definition.is_array)

    @cached_property
    def _groups(self) -> Groups:
        return Groups(self._nodes[self._first :], self._seen[self._first :], self._groups_before)

    @cached_property
    def _masked_texts(self) -> list[str]:
        return self._texts.masked(self._nodes, self._mask, self._mask_for)

    @cached_property
    def _seconds(self) -> dict[int, float]:
        """How long each node's latest attempt ran, or has been running."""
        seconds = {run.node.id: run.wall_time for run in self._runs}
        for node in self._in_queue:
            if (status := self._see.status_of(node)) and status.state is State.RUNNING and status.since:
                seconds[node.id] = max(0, self._glimpse.at - status.since)
        return seconds

    @cached_property
    def _slowest(self) -> list[int]:
        return heapq.nlargest(_SLOWEST, (each for each in self._seconds if each >= 0), key=self._seconds.__getitem__)

    def _found(self, search: Search) -> Sequence[int]:
        ids: Sequence[int] = self._outline.below(0) if self._definition.is_array else range(len(self._nodes))
        if search.like is not None:
            ids = self._groups.like(search.like)
        if search.pilot is not None:
            jobs = [each.job.member for each in self._pilots if each.job.id == -search.pilot]
            ids = [each for each in ids if self._nodes[each].member in jobs]
        if search.in_state:
            ids = [each for each in ids if self._states[each] == search.in_state]
        if find := search.find.strip():
            ids = matching(find, ids, self._nodes, self._states, self._masked_texts, self._first)
        if search.slowest:
            ids = sorted(filter(self._seconds.__contains__, ids), key=self._seconds.__getitem__, reverse=True)
        return ids

    def _describe(self, node: Node, owner: Owner, shorten: Shortener) -> dict[str, Any]:
        if node.id < 0:
            return self._pilot_row(node, self._history.packing.of_job(node).items)
        mask, (state, note) = self._mask_for(node.id), self._see(node) if self._is_new(node) else self._seen[node.id]
        if state == "failed" and (failure := node.failure):
            cause, message = cause_and_message(failure)
            note = f"{cause}: {message}".removesuffix(": ") if failure.cause else message
        label = mask.label(node)
        if "…" in label:
            label = f"{label.partition(' ')[0]} {shorten(self._text_of(node))}"
        wave, index = self._rows.get(node.id, (None, None))
        return {
            "id": node.id,
            "label": label,
            "state": state,
            "note": mask(note)[:_LONGEST_NOTE],
            "job_id": node.member,
            "seconds": self._seconds.get(node.id),
            "is_follow_on": node.head is not None,
            "attempts": node.attempts,
            "counts": self._outline.counts_below(node.id),
            "row": wave and task_instance_path(owner.dag_id, owner.run_id, f"{group_of(owner)}.wave_{wave}", index),
        }

    def _in_detail(self, node: Node) -> dict[str, Any]:
        """``is_without_a_job``: no job of the node's accounts for its state, so its note must."""
        has_failed_in_it = bool(node.failed_jobs) and node.failure == node.failed_jobs[-1].failure
        is_in_it = node.stage is Stage.CLAIMED and node.submission is not None and node.after_cancel is None
        is_without = not (has_failed_in_it or is_in_it or node.stage is Stage.COMMITTED)
        return {"text": self._text_of(node)[:_LONGEST_TEXT], "is_without_a_job": is_without}

    def _is_new(self, node: Node) -> bool:
        return node.id >= len(self._nodes)

    def _pilot_row(self, job: Node, items: int) -> dict[str, Any]:
        state, note = self._see(job)
        row = {"id": job.id, "label": job.label, "state": state, "note": self._mask(note), "job_id": job.member}
        return row | {"items": items, "seconds": self._seconds.get(job.id)}

    def _live_spans(self) -> list[Span]:
        now, spans = self._glimpse.at, []
        for node in self._in_queue:
            status, submitted = self._see.status_of(node), node.submission and node.submission.handle.submitted_at
            if status and submitted and submitted <= now and not status.state.is_final:
                started = (status.since or now) if status.state is State.RUNNING else now
                spans.append((submitted, min(now, max(submitted, started)), now))
        return spans

    def _actions(self) -> list[str]:
        if self.state not in UNDER_WAY:
            return ["cancel"] if any(self._see.status_of(node) for node in self._in_queue) else []
        return ["hold", "release", "cancel"] if self._in_queue else ["cancel"]

    def _text_of(self, node: Node) -> str:
        return "" if node.id < 0 else self._mask_for(node.id)(full_text(node.work))

    def _mask_for(self, node_id: int) -> Mask:
        env = self._history.nodes[node_id].work.get("env")
        return Mask(self._definition.spec.env, env, written=self._written) if env else self._mask

    def _why_stopped(self) -> str:
        if cancelled := self._history.cancelled:
            return f"{cancelled.message} Clear the task to run what is left."
        if not (reason := self._history.closed):
            return "It was stopped with its task. Clear the task to run what is left." * self._history.is_stopped
        if quoted := re.search(r"#(\d+) ", reason):  # a label; that of an item is numbered one below its id
            number = int(quoted[1])
            for node in self._nodes[number : number + 2]:
                reason = reason.replace(node.label, self._mask_for(node.id).label(node))
        return f"It was stopped, because {reason}."
