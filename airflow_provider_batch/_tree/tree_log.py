"""What a driver writes to the task log. However large the tree, it stays short."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable

from airflow_provider_batch._model.status import Hold, JobStatus, State
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._model.wording import describe
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree.commits import NodeEnd
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.state import TreeState

_MAX_LINES_OF_A_KIND = 100
_LEAST_PROGRESS_SECONDS = 10


class TreeLog:
    """``in_detail`` tells every change of state, for a driver of one node."""

    def __init__(self, site: Site, state: TreeState, log: Log, *, in_detail: bool) -> None:
        self._title, self._state, self._log, self._in_detail = site.scheduler.title, state, log, in_detail
        self._message_budget = site.settings.log_limit * MIB
        self._lines: Counter[str] = Counter()
        self._reasons: set[str] = set()
        self._began = self._progress_at = time.monotonic()
        self._progress = ""

    def status(self, node: Node, status: JobStatus) -> None:
        if status.state is State.HELD and status.hold is not Hold.SUBMITTED:
            if self._has_room("holds"):
                self._log.warning("%s: %s", node.label, describe(self._title, status))
        elif self._in_detail and not status.state.is_final:
            self._log.info("%s", describe(self._title, status))
        elif status.state is State.QUEUED and status.reason not in self._reasons:
            self._reasons.add(status.reason)
            if status.reason and self._has_room("reasons to wait"):
                self._log.info("%s: %s", node.label, describe(self._title, status))

    def ended(self, end: NodeEnd) -> None:
        node, event = end.node, end.event
        if end.messages and self._message_budget > 0:
            text = "\n".join(f"[{node.label}] {message}" for message in end.messages)
            self._log.info("%s", text[: self._message_budget])
            self._message_budget -= len(text)
            if self._message_budget <= 0:
                self._log.warning("The jobs' messages have reached the connection's log_limit")
        if event["event"] == "setback":
            if self._has_room("failures"):
                sequel = "has failed" if node.stage is Stage.FAILED else "will run again"
                self._log.warning("%s %s. %s", node.label, sequel, event["message"])
        elif not self._state.definition.is_array and self._has_room("successes"):
            added = [f"{len(node.children)} children"] * bool(node.children) + ["a follow-on"] * bool(node.follow_on)
            sequel = f", and added {' and '.join(added)}" if added else ""
            self._log.info("%s succeeded as %s job %s%s", node.label, self._title, end.job_id, sequel)

    def progress(self, count_running: Callable[[], int]) -> None:
        """Ever more rarely as the run goes on."""
        now = time.monotonic()
        if self._in_detail or now - self._progress_at < max(_LEAST_PROGRESS_SECONDS, (now - self._began) / 20):
            return
        counts, running = self._state.counts, count_running()
        line = (
            f"Progress: {counts[Stage.COMMITTED]} done, {running} running, {counts[Stage.CLAIMED] - running} queued, "
            f"{counts[Stage.READY] + counts[Stage.BLOCKED]} not yet submitted, {counts[Stage.FAILED]} failed"
        )
        if line != self._progress:
            self._progress, self._progress_at = line, now
            self._log.info("%s", line)

    def _has_room(self, kind: str) -> bool:
        self._lines[kind] += 1
        if self._lines[kind] == _MAX_LINES_OF_A_KIND + 1:
            self._log.info("Further %s are not listed here", kind)
        return self._lines[kind] <= _MAX_LINES_OF_A_KIND
