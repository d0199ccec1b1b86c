"""What a tree or an array tells its task: its progress, and in the end its failures, output and usage."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import timedelta

from airflow_provider_batch._jobs.logs import TAIL_BYTES, last_lines
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.pilots import MOST_JOBS
from airflow_provider_batch._model.status import Hold, JobStatus, State, Usage
from airflow_provider_batch._model.units import MIB, format_duration, format_size
from airflow_provider_batch._model.wording import describe
from airflow_provider_batch._site.log import Log, masked
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Slice
from airflow_provider_batch._tree.commits import NodeEnd
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.state import TreeState

MAX_FAILURES_LISTED = 20
_NODES_PER_READ = 100
_MAX_KINDS = 30

_MAX_LINES_OF_A_KIND = 100
_LEAST_PROGRESS_SECONDS = 10
_MANY_ITEMS, _SHORT_SECONDS, _GOOD_JOB_SECONDS = 100, 30, 600


def describe_failures(journal: Journal) -> str:
    state = journal.state
    thing, things = ("array", "items") if state.definition.is_array else ("tree", "nodes")
    failed = sorted(state.failed.values(), key=lambda node: node.id)
    counts = f"{len(failed)} of {state.counts.total()} {things} failed"
    blocked = f", and {state.counts[Stage.BLOCKED]} that wait on them have not run" * bool(state.counts[Stage.BLOCKED])
    lines = [f"The {thing} was stopped, because {state.closed}." if state.closed else f"{counts}{blocked}."]
    listed: dict[str, list[Node]] = defaultdict(list)  # a refusal is the same for all its nodes
    for node in failed:
        if node.failure and (node.failure.message in listed or len(listed) < MAX_FAILURES_LISTED):
            listed[node.failure.message].append(node)
    for message, nodes in listed.items():
        lines.append(f"{nodes[0].label}{f' and {len(nodes) - 1} more' if len(nodes) > 1 else ''}: {message}")
    if unlisted := len(failed) - sum(map(len, listed.values())):
        lines.append(f"The other {unlisted} failures are in the journal, {journal.directory}/journal.")
    return "\n".join(lines)


def advice_on_pilots(state: TreeState) -> str | None:
    """For an array that has succeeded."""
    totals = state.totals["item"]
    if state.definition.pilots or state.definition.spec.checkpoint or totals.nodes < _MANY_ITEMS:
        return None
    if (mean := totals.wall_time / (totals.nodes + totals.retries)) >= _SHORT_SECONDS:
        return None
    jobs = min(math.ceil(totals.wall_time / _GOOD_JOB_SECONDS) or 1, MOST_JOBS)
    each_item = f"{mean:.0f} s" if mean >= 1 else "under a second"
    each_job = format_duration(timedelta(seconds=max(1, totals.wall_time / jobs)))
    return (
        f"These {totals.nodes:,} items ran for {each_item} on average, each as a job with about ten files. With "
        f"pilots={jobs}, they would run one after another in {'one job' if jobs == 1 else f'{jobs} jobs'} of about "
        f"{each_job}, and leave only the files that they write."
    )


def is_hopeless(state: TreeState) -> bool:
    """Running the failed nodes again would change nothing."""
    return bool(state.closed) or all(node.failure and node.failure.verdict == "fail" for node in state.failed.values())


async def log_all_output(journal: Journal, log: Log) -> None:
    """The end of each succeeded node's stdout and stderr, up to the connection's ``log_limit``."""
    log = masked(log, journal.state.secrets)
    budget = journal.site.settings.log_limit * MIB
    nodes = [
        node for node in journal.state.nodes if node.stage is Stage.COMMITTED and node.directory and node.place != ""
    ]
    for start in range(0, len(nodes), _NODES_PER_READ):
        streams = [
            (node, name)
            for node in nodes[start : start + _NODES_PER_READ]
            for name in (job_directory.STDOUT, job_directory.STDERR)
        ]
        tails = await journal.site.read(
            [Slice(f"{node.directory}/{name}", -TAIL_BYTES, TAIL_BYTES) for node, name in streams]
        )
        for (node, name), tail in zip(streams, tails, strict=True):
            if text := last_lines(tail):
                if (budget := budget - len(text)) < 0:
                    log.warning("The connection's log_limit is reached. The rest is in %s/jobs", journal.directory)
                    return
                log.info("%s, %s (%s/%s):\n%s", node.label, name, node.directory, name, text)


def statistics(state: TreeState) -> dict[str, dict[str, float | None]]:
    """By function or command, the costliest first. Times are seconds, and ``peak_memory`` is bytes."""
    peaks: dict[str, int] = defaultdict(int)
    for node in state.nodes:
        if node.peak_memory:
            peaks[node.kind] = max(node.peak_memory, peaks[node.kind])
    totals = sorted(state.totals.items(), key=lambda each: -each[1].wall_time)[:_MAX_KINDS]
    return {kind: {**vars(total), "peak_memory": peaks.get(kind)} for kind, total in totals}


def usage_of(state: TreeState) -> Usage:
    """Of all nodes together, failed attempts included."""
    seconds = (sum(getattr(each, name) for each in state.totals.values()) for name in ("cpu_time", "wall_time"))
    cpu_time, wall_time = (timedelta(seconds=each) for each in seconds)
    return Usage(cpu_time, max((node.peak_memory or 0 for node in state.nodes), default=0) or None, wall_time)


def statistics_table(by_kind: dict[str, dict[str, float | None]]) -> str:
    rows = [("", "nodes", "retries", "CPU time", "wall time", "peak memory")]
    for kind, each in by_kind.items():
        times = (format_duration(timedelta(seconds=each[name] or 0)) for name in ("cpu_time", "wall_time"))
        peak = format_size(each["peak_memory"]) if each["peak_memory"] else "-"
        rows.append((kind, str(each["nodes"]), str(each["retries"]), next(times), next(times), peak))
    width = max(len(row[0]) for row in rows)
    return "\n".join(row[0].ljust(width) + "".join(cell.rjust(13) for cell in row[1:]) for row in rows)


class TreeLog:
    """``in_detail`` tells every change of state, for a driver of one node."""

    def __init__(self, site: Site, state: TreeState, log: Log, *, in_detail: bool) -> None:
        self._title, self._state, self._log, self._in_detail = site.scheduler.title, state, log, in_detail
        self._message_budget = site.settings.log_limit * MIB
        self._lines: Counter[str] = Counter()
        self._reasons: set[str] = set()
        self._began = self._progress_at = time.monotonic()
        self._progress = ""
        self._ended_first: tuple[int, float] | None = None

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
        if event["event"] == "killed":
            self.interrupted(node, end.job_id)
        elif "chain" in event:
            if self._has_room("continuations"):
                self._log.info("%s: %s", node.label, event["message"])
        elif event["event"] == "setback":
            if self._has_room("failures"):
                sequel = "has failed" if node.stage is Stage.FAILED else "will run again"
                self._log.warning("%s %s. %s", node.label, sequel, event["message"])
        elif not self._state.definition.is_array and self._has_room("successes"):
            added = [f"{len(node.children)} children"] * bool(node.children) + ["a follow-on"] * bool(node.follow_on)
            sequel = f", and added {' and '.join(added)}" if added else ""
            self._log.info("%s succeeded as %s job %s%s", node.label, self._title, end.job_id, sequel)

    def pilot_ended(self, words: str) -> None:
        if self._has_room("ends of pilots"):
            self._log.warning("A pilot has ended. %s", words)

    def interrupted(self, node: Node, job_id: str) -> None:
        if self._has_room("interruptions"):
            self._log.warning("%s was cut short in the pilot %s, and runs again at no cost", node.label, job_id)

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
            self._log.info("%s%s", line, self._outlook(now))

    def _outlook(self, now: float) -> str:
        """The rate is that since the first line that had anything done, so that the wait in the queue is not in it."""
        counts = self._state.counts
        ended = counts[Stage.COMMITTED] + counts[Stage.FAILED]
        if not self._ended_first:
            self._ended_first = (ended, now) if ended else None
            return ""
        if ended == counts.total() or (rate := (ended - self._ended_first[0]) / (now - self._ended_first[1])) <= 0:
            return ""
        pace = f"{rate:,.0f} a second" if rate >= 10 else f"{rate * 60:,.1f} a minute"
        left = format_duration(timedelta(seconds=(counts.total() - ended) / rate))
        return f". {pace}, about {left} left{'' if self._state.definition.is_array else ' for the nodes so far'}"

    def _has_room(self, kind: str) -> bool:
        self._lines[kind] += 1
        if self._lines[kind] == _MAX_LINES_OF_A_KIND + 1:
            self._log.info("Further %s are not listed here", kind)
        return self._lines[kind] <= _MAX_LINES_OF_A_KIND
