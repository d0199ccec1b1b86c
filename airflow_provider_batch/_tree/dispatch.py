"""Submitting ready nodes: intent, held submission, claim. Releasing is left to whoever follows the claim."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from airflow_provider_batch._jobs.stop import StopReason, stop_by_key
from airflow_provider_batch._jobs.submit import full_for_too_long, full_queue_delay, give_up_or_wait, refused
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import InvalidInput, Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import new_key, token_of
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._site import control, proxy
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.pace import saving_pause
from airflow_provider_batch._staging.inputs import share_inputs
from airflow_provider_batch._staging.job_files import describe_submission, job_files
from airflow_provider_batch._transport import files
from airflow_provider_batch._tree.journal import Journal, shipped_code
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.state import TreeState
from airflow_provider_batch._tree.submission import SubmitDelay, node_files, shared_spec

MAX_NODES_PER_SUBMISSION = 10_000
_MAX_SUBMISSIONS_TOLD = 50


def choose(state: TreeState, most: int) -> tuple[list[Node], int | None]:
    """The next nodes to submit together within the tree's limit, and how many of them may run at once."""
    room, max_running = state.room, state.definition.max_running
    for request, group in state.ready.items():
        count, throttle = min(len(group), most), None
        if room is not None and max_running is None:
            count = min(count, room // state.weight_of(request))
        elif room is not None and max_running and count > room:
            # The throttle holds for the submission's whole life, so wait until it can be nearly the full one.
            count, throttle = (count, room) if room >= math.ceil(max_running * 0.75) else (0, None)
        if count > 0:
            return list(itertools.islice(group.values(), count)), throttle
    return [], None


class Dispatcher:
    """Submits one node, or with ``node`` None any."""

    def __init__(self, journal: Journal, this: Try, node: Node | None, log: Log) -> None:
        self._journal, self._site, self._this, self._node, self._log = journal, journal.site, this, node, log
        self._not_before = 0.0  # after a refusal
        self._delay = SubmitDelay(0 if node else saving_pause(self._site.settings.poll_interval))
        self._site_most: int | None = None
        self._most = MAX_NODES_PER_SUBMISSION
        self._refusals: tuple[str, ...] = ()
        self._full_since: float | None = None
        self._full_waits = 0
        self._submissions = 0
        self._warnings: set[str] = set()
        self._unsettled_key: str | None = None
        self._fresh_key: str | None = None

    @property
    def alarm(self) -> float:
        """When to call ``submit_next`` again, even with no news."""
        return self._not_before or self._delay.until

    def take_if_fresh(self, key: str | None) -> bool:
        """Whether this key's submission has only just been made. True once."""
        is_fresh = key == self._fresh_key
        self._fresh_key = None if is_fresh else self._fresh_key
        return is_fresh

    async def submit_next(self) -> bool:
        """Make at most one submission. Return whether there may be more to do at once."""
        await self.void_unsettled()
        nodes, throttle = await self._choose()
        if not self._delay.lets_go(len(nodes), self._journal.state.counts, time.monotonic()):
            return False
        try:
            await self._submit(nodes, throttle)
        except QueueFull as full:
            await self._wait_for_room(nodes, full)
        except SubmitRefused as refusal:
            await self._wait_or_refuse(nodes, refusal)
        except InvalidInput as error:
            await self._refuse(nodes, str(error), "fail")
        else:
            self._refusals, self._full_since, self._full_waits = (), None, 0
            self._most = min(MAX_NODES_PER_SUBMISSION, self._most * 2)
        return True

    async def _choose(self) -> tuple[list[Node], int | None]:
        state = self._journal.state
        if time.monotonic() >= self._not_before:
            self._not_before = 0
        if state.closed or self._not_before:
            return [], None
        if self._node:
            return [self._node] if self._node.stage is Stage.READY else [], None
        if self._site_most is None and state.counts[Stage.READY] > 1:
            self._site_most = max(1, await self._site.scheduler.max_array_size())
        return choose(state, min(self._most, self._site_most or 1))

    async def _submit(self, nodes: Sequence[Node], throttle: int | None) -> None:
        journal, site = self._journal, self._site
        claim = {"nodes": [node.id for node in nodes], "attempts": [node.attempts + 1 for node in nodes]}
        key = new_key(site.settings.deployment, self._this.owner, self._this.number)
        rendered = await self._prepare(nodes, throttle, key)
        self._unsettled_key = key
        await journal.append({"event": "intent", "key": key})
        handle = await site.scheduler.submit_held(rendered)
        bounds = {"throttle": throttle, "bounded": self._node is None}
        event = {"event": "claim", "handle": handle.to_json(), **claim, **bounds}
        await site.retry_outages(lambda: journal.append(event), self._log)
        if key not in journal.state.voided:  # or else another driver was quicker
            self._unsettled_key, self._fresh_key = None, key
            site.metrics.submitted(len(nodes))
            self._tell(handle, nodes)

    async def _prepare(self, nodes: Sequence[Node], throttle: int | None, key: str) -> Rendered:
        journal, site, owner = self._journal, self._site, self._this.owner
        definition = journal.state.definition
        directory = f"{journal.directory}/jobs/{token_of(key)}"
        await proxy.check_before_submit(site, None, self._log)
        submission = await describe_submission(site, shared_spec(definition, nodes), owner, key, directory)
        size, avoid_nodes = len(nodes) if len(nodes) > 1 else None, nodes[0].request.avoid_nodes
        rendered = await site.scheduler.render(
            replace(submission, size=size, max_running=throttle, avoid_nodes=avoid_nodes)
        )
        if len(rendered.indexes or [0]) != len(nodes):
            raise InvalidInput("options must not ask for an array: each node or item is exactly one job.")
        for warning in set(rendered.warnings) - self._warnings:
            self._warnings.add(warning)
            self._log.warning("%s", warning)
        modules = await shipped_code(journal) if any("function" in node.work for node in nodes) else {}
        contents = await asyncio.to_thread(
            lambda: job_files(rendered, owner) | node_files(definition, journal.directory, nodes, modules)
        )
        await files.write(site.transport, directory, contents)
        await share_inputs(site, definition.spec, journal.directory, directory)
        return rendered

    async def void_unsettled(self) -> None:
        """A submission that failed, went unanswered or lost its claim may have left held jobs."""
        if key := self._unsettled_key:
            await void(self._journal, [key])
            self._unsettled_key = None

    def _tell(self, handle: JobHandle, nodes: Sequence[Node]) -> None:
        self._submissions += 1
        if self._submissions <= _MAX_SUBMISSIONS_TOLD:
            what = nodes[0].label + (f" and {len(nodes) - 1} more" if len(nodes) > 1 else "")
            title, name = self._site.scheduler.title, control.name_of(handle)
            self._log.info("Submitted %s job %s for %s. Its directory is %s", title, name, what, handle.directory)

    async def _wait_for_room(self, nodes: Sequence[Node], full: QueueFull) -> None:
        self._most = max(1, len(nodes) // 2)  # a site's cap on queued jobs counts each element of an array
        if len(nodes) > 1:
            return
        if self._full_since is None:
            self._full_since = time.monotonic()
            self._log.warning("The queue is full, so we wait for room: %s", full)
        limit = self._journal.state.definition.spec.rules.queue_timeout
        if limit is not None and time.monotonic() - self._full_since >= limit.total_seconds():
            waiting = [node for group in self._journal.state.ready.values() for node in group.values()]
            await self._refuse(nodes if self._node else waiting, str(full_for_too_long(limit, full)), "retry")
            return
        self._full_waits += 1
        self._most = 16
        self._not_before = time.monotonic() + full_queue_delay(self._full_waits)

    async def _wait_or_refuse(self, nodes: Sequence[Node], refusal: SubmitRefused) -> None:
        self._refusals += (str(refusal),)
        try:
            if refusal.permanent:
                raise refused(self._site, self._refusals, permanent=True)
            self._not_before = time.monotonic() + give_up_or_wait(self._site, self._refusals)
            self._log.warning("Submit attempt %d failed: %s", len(self._refusals), refusal)
        except SubmitRefused as final:
            self._refusals = ()
            await self._refuse(nodes, str(final), "fail" if final.permanent else "retry")

    async def _refuse(self, nodes: Sequence[Node], message: str, verdict: str) -> None:
        ids = [node.id for node in nodes]
        await self._journal.append({"event": "refusal", "nodes": ids, "message": message, "verdict": verdict})


async def void(journal: Journal, keys: Collection[str]) -> None:
    """Make sure that these keys are never claimed, and then cancel their jobs. One that is claimed first is spared."""
    state = journal.state
    if unsettled := [key for key in keys if key in state.intents]:
        await journal.append(*({"event": "void", "key": key} for key in unsettled))
    if doomed := {key for key in keys if key in state.voided}:
        with contextlib.suppress(Outage):  # they never run, and the tree's end sweeps again
            await stop_by_key(journal.site, doomed, StopReason.HELD_COPY)
