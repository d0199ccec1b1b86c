"""The state of each node of a tree or an array, and why. Only the journal can call one succeeded or failed."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice

from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._transport.files import Slice
from airflow_provider_batch._tree import chunks
from airflow_provider_batch._tree.history import History
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import AfterCancel, Node, Stage
from airflow_provider_batch._tree.packing import is_pilot
from airflow_provider_batch.ui._sharing import Glimpse

Seen = tuple[str, str]

_MOST_CHUNKS_READ = 2000
_SUCCEEDED, _REUSED, _SKIPPED = ("succeeded", ""), ("succeeded", "reused"), ("succeeded", "skipped by exit_codes")
_STOPPED = ("stopped", "Its task was stopped in Airflow. Clear the task to run it.")


async def running_in_pilots(journal: Journal) -> dict[int, str]:
    """The job ids of the pilots that are at work on these nodes. A slot runs those of its chunk in order."""
    packing = journal.state.packing
    shared = (each for each in packing.chunks.values() if packing.live and not each.share)
    offered = list(islice(shared, _MOST_CHUNKS_READ))
    directory, running = f"{journal.directory}/{chunks.OF_TREE}", {}
    taken = await journal.site.read([Slice(f"{directory}/{each.number}.taken", 0, 256) for each in offered])
    for chunk, content in zip(offered, taken, strict=True):
        number = chunks.Reading().after(content.data)[0].pilot if content else None
        if chunk.open and number is not None and (pilot := packing.live.get(number)):
            running[next(iter(chunk.open))] = pilot.job.member
    return running


class NodeStates:
    def __init__(self, history: History, glimpse: Glimpse, in_pilots: Mapping[int, str]) -> None:
        self._glimpse, self._in_pilots, self._packing = glimpse, in_pilots, history.packing
        halt = ("stopped", "It will not run, since the whole was stopped.") if history.closed else None
        self._halt = halt or (_STOPPED if history.is_stopped else None)
        self._for_pilots = self._halt or self._wait_for_pilots(history)
        self._ready = self._halt or ("waiting", _why_not_submitted(history))

    def __call__(self, node: Node) -> Seen:
        if is_pilot(node) and node.stage is Stage.COMMITTED:
            cause = self._packing.of_job(node).ended_by
            return ("ended", (cause or "").replace("_", " ").replace("removed", "cancelled"))
        if node.stage is Stage.COMMITTED:
            return _SKIPPED if node.is_skipped else _REUSED if node.is_reused else _SUCCEEDED
        if failure := node.failure:
            return ("stopped" if failure.verdict == "stop" else "failed"), failure.message
        if node.stage is Stage.BLOCKED:
            return self._halt or ("waiting", "It is a follow-on, and waits until the jobs before it have succeeded.")
        if node.stage is not Stage.CLAIMED:
            return self._ready
        if node.submission is None:
            is_running = node.id in self._in_pilots and not self._halt
            return ("running", f"It runs in the pilot {self._in_pilots[node.id]}.") if is_running else self._for_pilots
        return self._in_the_queue(node)

    def status_of(self, node: Node) -> JobStatus | None:
        return self._shown(node).get(node.member)

    def _shown(self, node: Node) -> Mapping[str, JobStatus]:
        return self._glimpse.jobs.get(node.submission.handle.key, {}) if node.submission else {}

    def _in_the_queue(self, node: Node) -> Seen:
        status = self.status_of(node)
        if node.after_cancel is AfterCancel.STOP or (node.after_cancel and self._halt):
            return self._halt or _STOPPED
        if status and not status.state.is_final:
            return str(status.state), status.why
        if node.submission and node.submission.handle.key not in self._glimpse.jobs:
            return "submitted", "The scheduler has not been asked about it yet."
        return str(State.RUNNING), "finishing"

    def _wait_for_pilots(self, history: History) -> Seen:
        pilots = [self._in_the_queue(each.job) for each in history.packing.live.values()]
        if not pilots:
            return "waiting", _why_not_submitted(history)
        if self._in_pilots or any(state == State.RUNNING for state, _ in pilots):
            if any(chunk.share for chunk in history.packing.chunks.values()):
                return "waiting", "A pilot has taken it along, and tells how it went only when the pilot ends."
            return "waiting", "It waits for its turn in a pilot."
        state, reason = pilots[0]
        return "waiting", f"No pilot has started. The first is {state}" + (f": {reason}" if reason else ".")


def _why_not_submitted(history: History) -> str:
    definition, room = history.definition, history.room
    if room is not None and room <= 0:
        name = "max_running" if definition.max_running else "max_cpus"
        return f"The task's {name}={definition.max_running or definition.max_cpus} allows no more at once."
    for refusals in reversed(history.refusals.values()):
        if refusals.full_queue_waits:
            return "The site takes no more of this account's jobs for now. It is submitted when there is room."
        if refusals.texts:
            return f"The site has refused the submission, and it is tried again: {refusals.texts[-1]}"
    return "It is ready, and has not been submitted yet."
