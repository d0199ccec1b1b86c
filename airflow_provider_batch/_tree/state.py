"""
A tree as its journal tells it.

Every driver applies the same events in the same order, and an event that no longer fits changes nothing.
So a driver never checks before it writes: it writes, and then looks at what has become true.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from airflow_provider_batch._jobs.ledger import Refusals
from airflow_provider_batch._model.checkpoint import NO_CHAIN, Chain
from airflow_provider_batch._model.errors import TooNew
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import owner_prefix_of, token_of, try_prefix_of
from airflow_provider_batch._model.pilots import Pilots
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.secrets import Secrets
from airflow_provider_batch._model.status import Cause
from airflow_provider_batch._model.stored import decode
from airflow_provider_batch._model.units import MIB, format_size
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.nodes import (
    AfterCancel,
    FailedJob,
    Failure,
    InJournal,
    Node,
    NodeSubmission,
    Request,
    Stage,
    Totals,
    item_work,
    without_secrets,
)
from airflow_provider_batch._tree.packing import Packing, from_runs, is_pilot
from airflow_provider_batch._tree.spawn import Work

Event = Mapping[str, Any]

MAX_ARRAY_RESULT_BYTES = 64 * MIB
_MAX_RESULT_BYTES_KEPT = 4096
_STOPPED = Failure("Its job was cancelled, because its task was stopped in Airflow.", "stop")


class TreeState:
    """
    :ivar position: how many journal entries have been applied
    :ivar submissions: those with open nodes, by key
    :ivar unconfirmed: those with nodes that have committed early, by key
    :ivar refusals: what has gone wrong since a try's last submission, by the start of that try's keys
    :ivar intents: keys that may be in the queue, held, with no claim yet
    :ivar voided: keys that can never be claimed, so that any job with one is safe to cancel
    :ivar tokens: of all keys so far. Each names a directory.
    :ivar closed: why the tree will submit nothing more
    :ivar cancelled: how all that is left fails, from a user's Cancel all until the next clear
    :ivar spent: heads whose subtrees are done, until a driver removes their temporary directories
    """

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.secrets = Secrets(definition.secrets)
        self.position = 0
        self.nodes: list[Node] = []
        self.counts: Counter[Stage] = Counter()
        self.ready: dict[Request, dict[int, Node]] = {}
        self.failed: dict[int, Node] = {}
        self.submissions: dict[str, NodeSubmission] = {}
        self.unconfirmed: dict[str, NodeSubmission] = {}
        self.refusals: dict[str, Refusals] = {}
        self.intents: set[str] = set()
        self.voided: set[str] = set()
        self.plans: dict[int, dict[int, None]] = defaultdict(dict)
        self.totals: dict[str, Totals] = defaultdict(Totals)
        self.code: str | None = None
        self.closed: str | None = None
        self.cancelled: Failure | None = None
        self.spent: list[int] = []
        self.tokens: set[str] = set()
        self.packing = Packing()
        self._event_number = 0
        self._is_overturned = False
        self._result_bytes = 0
        self._requests: dict[str, Request] = {}
        self._latest_tries: dict[str, tuple[int, int]] = {}  # by owner: the try, and the position of its reset
        self._shared_request = Request(definition.spec.resources)

    @property
    def is_done(self) -> bool:
        return bool(self.nodes) and self.nodes[0].is_done and not self._is_overturned

    @property
    def result(self) -> Any:
        """Large ones are ``InJournal``; ``Journal.result`` has them all."""
        root = self.nodes[0]
        return [item.result for item in root.children] if self.definition.is_array else root.result

    @property
    def room(self) -> int | None:
        """What is left of ``max_cpus`` or ``max_running``."""
        limit = self.definition.max_running or self.definition.max_cpus
        return None if limit is None else limit - sum(submission.load for submission in self.submissions.values())

    def weight_of(self, request: Request) -> int:
        resources = request.resources.over(self.definition.default_layout)
        return 1 if self.definition.is_array else (resources.cpus or self.definition.default_cpus) * resources.tasks

    def is_for_pilots(self, request: Request) -> bool:
        pilots, item = self.definition.pilots, self._shared_request.resources
        return bool(pilots and not (request.is_alone or request.avoid_nodes) and pilots.holds(item, request.resources))

    def apply(self, events: Sequence[Event]) -> None:
        """Apply one journal entry."""
        for self._event_number, event in enumerate(events):
            handler: Callable[[Event], None] | None = getattr(self, f"_on_{event['event']}", None)
            if handler is None and not event["event"].isidentifier():
                raise ValueError("No release names an event so")
            if handler is None:
                raise TooNew(f"The journal has an event {event['event']!r} from a newer release. Upgrade.")
            handler(event)
        if not (events and self.nodes):
            raise ValueError("An entry has events, and the first one begins the tree")
        self.position += 1

    def _on_root(self, event: Event) -> None:
        if not self.nodes:
            self._make_ready(self._add(event["work"], None))

    def _on_items(self, event: Event) -> None:
        if not self.nodes:
            root = self._add({"name": "items", "command": "true"}, None)
            self._succeed(root, [item_work(item) for item in event["items"]], None)
            self.counts[Stage.COMMITTED] = 0  # the root of an array is not a job
            for node in (node for node in root.children if "reused" in node.work):
                self._succeed(node, [], None)

    def _on_code(self, event: Event) -> None:
        self.code = event["file"]

    def _on_plan(self, event: Event) -> None:
        self.plans[event["wave"]] |= dict.fromkeys(event["nodes"])

    def _on_close(self, event: Event) -> None:
        self._close(event["reason"])

    def _on_cancel(self, event: Event) -> None:
        """Unlike ``close``, it leaves a tree that a clear can carry on with."""
        self.cancelled, self.packing.is_stopped = Failure(event["message"], "fail", Cause.REMOVED.value), True
        for node in self._claimed({}):
            self._mark_for_cancel(node, AfterCancel.STOP)
        for node in [node for group in self.ready.values() for node in group.values()]:
            self._fail(node, self.cancelled)

    def _on_intent(self, event: Event) -> None:
        if (token := token_of(event["key"])) not in self.tokens:
            self.tokens.add(token)
            self.intents.add(event["key"])

    def _on_void(self, event: Event) -> None:
        if event["key"] in self.intents:
            self.intents.remove(event["key"])
            self.voided.add(event["key"])

    def _on_claim(self, event: Event) -> None:
        """All of a submission's nodes or none: each must be ready, and have had no other job for this attempt."""
        handle, packing = JobHandle.from_json(event["handle"]), self.packing
        if pilots := event.get("pilots"):
            numbers = range(len(packing.pilots), len(packing.pilots) + len(handle.members))
            nodes = [Node(-each - 1, work := {"name": "pilot"}, work, self._shared_request) for each in numbers]
            weight, are_free = pilots["weight"], pilots["round"] == packing.round and not packing.is_halted
        else:
            nodes = [self.nodes[node_id] for node_id in event["nodes"]]
            weight, attempts = self.weight_of(nodes[0].request), zip(nodes, event["attempts"], strict=True)
            are_free = all(node.stage is Stage.READY and node.attempts + 1 == attempt for node, attempt in attempts)
        key, submission = str(handle.key), NodeSubmission(handle, weight, event.get("throttle"))
        submission.open = dict(zip(handle.members, nodes, strict=True))
        room = self.room if event.get("bounded") else None
        if key not in self.intents or self.closed or not are_free or (room is not None and submission.load > room):
            self._on_void({"key": key})
            return
        self.intents.remove(key)
        self.refusals.pop(try_prefix_of(key), None)
        self.submissions[key] = submission
        for member, node in submission.open.items():
            self._move(node, Stage.CLAIMED)
            node.submission, node.member, node.attempts, node.place = submission, member, node.attempts + 1, None
            if not pilots:
                self.totals[node.kind].retries += node.attempts > 1 and not node.chain.links
        if pilots:
            packing.add_pilots(nodes, pilots.get("share", ()))

    def _on_offer(self, event: Event) -> None:
        chunks = [{each: self.nodes[each] for each in from_runs(runs)} for runs in event["chunks"]]
        nodes = [node for chunk in chunks for node in chunk.values()]
        if event["first"] != self.packing.offered or self.closed or any(n.stage is not Stage.READY for n in nodes):
            return
        self.packing.add_chunks(chunks)
        for node in nodes:
            self._move(node, Stage.CLAIMED)
            node.submission = None

    def _on_return(self, event: Event) -> None:
        running, is_suspect = event.get("running", ()), event.get("suspect", False)
        for node in self.packing.take_back(event["chunk"], running, is_suspect=is_suspect):
            self._make_ready(node)

    def _on_killed(self, event: Event) -> None:
        """Only in a job of its own will the scheduler say whether that was for its memory."""
        if node := self.packing.end_item(event["chunk"], event["node"], event["pilot"], event.get("place", "")):
            node.attempts -= 1
            self.packing.interrupt(node, is_suspect=True)
            self._make_ready(node)

    def _on_pilot_end(self, event: Event) -> None:
        if job := self.packing.end_pilot(event["pilot"], event.get("cause"), event.get("futile")):
            self._leave_submission(job)
            job.stage, job.peak_memory = Stage.COMMITTED, event.get("peak_memory")
            self.totals["pilot"].nodes += 1
            self.totals["pilot"].cpu_time += event.get("cpu_time", 0)

    def _on_recall(self, event: Event) -> None:
        packing = self.packing
        if event["round"] == packing.round and not packing.is_recalled:
            packing.is_recalled = True
            packing.futile.append(event["futile"])
            for pilot in packing.live.values():
                self._mark_for_cancel(pilot.job, pilot.job.after_cancel or AfterCancel.AGAIN)

    def _on_withdraw(self, event: Event) -> None:
        """All chunks come back. With a message or after a stop, all that waits for a pilot fails."""
        packing = self.packing
        if packing.live or event["round"] != packing.round:
            return
        for node in packing.withdraw():
            self._make_ready(node)
        if packing.is_stopped or "message" in event:
            failure = _STOPPED if packing.is_stopped else Failure(event["message"], "retry", event.get("cause"))
            failure = replace(failure, message=self.secrets.hide(failure.message))
            for node in [node for each in filter(self.is_for_pilots, self.ready) for node in self.ready[each].values()]:
                self._move(node, Stage.FAILED)
                node.failure, self.failed[node.id] = failure, node
            packing.forgive()

    def _on_released(self, event: Event) -> None:
        if submission := self.submissions.get(event["key"]):
            submission.released = True
        self.refusals.pop(try_prefix_of(event["key"]), None)

    def _on_commit(self, event: Event) -> None:
        for node_id, peak_memory in event.get("confirms", ()):
            self._confirm(node := self.nodes[node_id])
            node.peak_memory = node.peak_memory or peak_memory
        if (ended := self._end_attempt(event)) is None:
            return
        node, is_large = ended, event.get("result_bytes", 0) > _MAX_RESULT_BYTES_KEPT
        node.result = InJournal(self.position, self._event_number) if is_large else event.get("result")
        node.peak_memory = max(event.get("peak_memory", 0), node.chain.usage.peak_memory or 0) or None
        node.is_skipped = event.get("skipped", False)
        if event.get("early") and (submission := node.submission):
            submission.unconfirmed[node.member] = node
            self.unconfirmed[str(submission.handle.key)] = submission
        self.totals[node.kind].nodes += 1
        children, follow_on = event.get("children", []), event.get("follow_on")
        self._result_bytes += event.get("result_bytes", 0)
        if len(self.nodes) + len(children) + bool(follow_on) > self.definition.max_nodes + self.definition.is_array:
            self._move(node, Stage.COMMITTED)
            self._close(f"node {node.label} would take it past max_nodes={self.definition.max_nodes}")
        elif self.definition.is_array and self._result_bytes > MAX_ARRAY_RESULT_BYTES:
            self._move(node, Stage.COMMITTED)
            self._close(
                f"the results are past the limit of {format_size(MAX_ARRAY_RESULT_BYTES)}; return paths instead"
            )
        else:
            self._succeed(node, children, follow_on)

    def _on_setback(self, event: Event) -> None:
        if (node := self._revoke(event) if event.get("revokes") else self._end_attempt(event)) is None:
            return
        failure = Failure(event.get("message", ""), event.get("verdict", "retry"), event.get("cause"))
        if node.submission:
            node.failed_jobs += (FailedJob(node.submission.handle, node.member, failure, node.place),)
        after_cancel, node.after_cancel = node.after_cancel, None
        node.chain = decode(Chain, event["chain"]) if "chain" in event and after_cancel is None else NO_CHAIN
        if event.get("revokes"):
            self._fail(node, failure)
            return
        if after_cancel is AfterCancel.STOP:
            self._fail(node, self.cancelled or _STOPPED)
            return
        if after_cancel is None and not node.chain.links:
            node.failures += 1
            resources = decode(Resources, event.get("raised", {})).over(node.request.resources)
            avoid_nodes = tuple(dict.fromkeys((*node.request.avoid_nodes, *event.get("avoid", ()))))
            node.request = replace(node.request, resources=resources, avoid_nodes=avoid_nodes)
            if event["verdict"] == "fail" or node.failures > node.work.get("retries", self.definition.retries):
                self._fail(node, failure)
                return
        self._make_ready(node)

    def _on_refusal(self, event: Event) -> None:
        if "so_far" in event:
            self.refusals[event["keys"]] = decode(Refusals, event["so_far"])
        for node in (self.nodes[node_id] for node_id in event["nodes"]):
            if node.stage is Stage.READY:
                self._fail(node, Failure(event["message"], event["verdict"]))

    def _on_stop(self, event: Event) -> None:
        """A task was stopped. Word of that can come late: after its next try has begun, or a row's has."""
        latest_try, began_at = self._latest_tries.get(event["owner"], (0, 0))
        if latest_try > event["try"]:
            return
        self.packing.is_stopped = True
        for node in self._claimed(event):
            has_own_row = "node" not in event and node.reset_at >= began_at
            if has_own_row and node.submission and owner_prefix_of(str(node.submission.handle.key)) != event["owner"]:
                continue
            if node.after_cancel is None:
                self._mark_for_cancel(node, AfterCancel.STOP)

    def _on_reset(self, event: Event) -> None:
        """A task began a new try. What was stopped always runs again; ``failed`` and ``cleared`` add to that."""
        self._latest_tries[event["owner"]] = (event["try"], self.position)
        self.cancelled = None if event["cleared"] else self.cancelled
        if "rules" in event:
            pilots = {"pilots": decode(Pilots, event["rules"]["pilots"])} if "pilots" in event["rules"] else {}
            self.definition = replace(self.definition, **event["rules"] | pilots)
        if "secrets" in event:
            self.secrets = Secrets({*self.secrets.values, *event["secrets"]})
        for node in self._claimed(event):
            if event["cleared"] or node.after_cancel:
                self._mark_for_cancel(node, AfterCancel.AGAIN)
            node.failures *= not event["cleared"]
        for node in self.packing.on_offer():
            node.failures *= not event["cleared"]
        self.packing.is_stopped = self.cancelled is not None
        self.packing.forgive()
        own = self.nodes[event["node"]] if "node" in event else None
        for node in [own] if own else list(self.failed.values()):
            verdict = node.failure.verdict if node.failure else None
            is_asked_for = event["cleared"] or (event["failed"] and verdict == "retry")
            # A node whose own row was cleared in the same go has had its new retries.
            has_new_budget = is_asked_for and (own or node.reset_at < event["since"])
            if verdict and (has_new_budget or verdict == "stop"):
                node.failures *= not has_new_budget
                self._make_ready(node)
        if own and event["cleared"] and event["with_finish"]:
            own.reset_at = self.position

    def _claimed(self, event: Event) -> list[Node]:
        if "node" in event:
            return [node for node in [self.nodes[event["node"]]] if node.stage is Stage.CLAIMED]
        return [node for submission in self.submissions.values() for node in submission.open.values()]

    def _mark_for_cancel(self, node: Node, after_cancel: AfterCancel) -> None:
        node.after_cancel = after_cancel
        if node.submission:
            node.submission.changes += 1

    def _close(self, reason: str) -> None:
        self.closed = self.closed or reason
        for node in self._claimed({}):
            self._mark_for_cancel(node, AfterCancel.AGAIN)

    def _end_attempt(self, event: Event) -> Node | None:
        node = self._end_in_pilot(event) if "chunk" in event else self._end_in_own_job(event)
        if node:
            totals = self.totals[node.kind]
            totals.cpu_time += event.get("cpu_time", 0)
            totals.wall_time += event.get("wall_time", 0)
        return node

    def _end_in_own_job(self, event: Event) -> Node | None:
        node = self.nodes[event["node"]]
        if node.stage is not Stage.CLAIMED or node.attempts != event["attempt"] or node.submission is None:
            return None
        self._leave_submission(node)
        return node

    def _leave_submission(self, node: Node) -> None:
        if submission := node.submission:
            del submission.open[node.member]
            submission.changes += 1
            if not submission.open:
                del self.submissions[str(submission.handle.key)]

    def _end_in_pilot(self, event: Event) -> Node | None:
        node = self.packing.end_item(event["chunk"], event["node"], event["pilot"], event.get("place", ""))
        if node and node.attempts > 1:
            self.totals[node.kind].retries += 1
        return node

    def _confirm(self, node: Node) -> None:
        if (submission := node.submission) and submission.unconfirmed.pop(node.member, None):
            submission.changes += 1
            if not submission.unconfirmed:
                del self.unconfirmed[str(submission.handle.key)]

    def _revoke(self, event: Event) -> Node | None:
        """An item can simply run again. What a node has added may have run already, so its tree cannot go on."""
        node = self.nodes[event["node"]]
        if node.stage is not Stage.COMMITTED or node.attempts != event["attempt"]:
            return None
        self._confirm(node)
        self.totals[node.kind].nodes -= not node.is_reused
        if self.definition.is_array:
            node.is_done = self.nodes[0].is_done = False
            self.nodes[0].unfinished += 1
        else:
            self._is_overturned = True
            self._close(f"node {node.label} turned out to have failed, after its result had been passed on")
        return node

    def _add(self, work: Work, parent: Node | None) -> Node:
        request = self._shared_request
        if "resources" in work:
            if (text := repr(work["resources"])) not in self._requests:  # thousands of children mostly ask alike
                self._requests[text] = Request(decode(Resources, work["resources"]).over(request.resources))
            request = self._requests[text]
        shown = without_secrets(work, self.secrets.hide) if self.secrets else work
        self.nodes.append(node := Node(len(self.nodes), work, shown, request, parent))
        self.counts[node.stage] += 1
        return node

    def _succeed(self, node: Node, children: list[Work], follow_on: Work | None) -> None:
        self._move(node, Stage.COMMITTED)
        if node.head and node.parent:
            self._drop_results(node.parent)
        node.children = [self._add(work, node) for work in children] or ()
        node.unfinished = len(children)
        if follow_on:
            node.follow_on = self._add(follow_on, node)
            node.follow_on.head = node.head or node
        for child in node.children:
            self._make_ready(child)
        self._advance(node)

    def _advance(self, node: Node) -> None:
        """Start the follow-on of a node whose children are done; or end its chain, and look at the node above."""
        while not node.unfinished:
            if node.follow_on:
                self._make_ready(node.follow_on)
                return
            head = node.head or node
            head.result, head.is_done = node.result, True
            if not self.definition.is_array:
                self._drop_results(node)
                self.spent.append(head.id)
            if head.parent is None:
                return
            node = head.parent
            node.unfinished -= 1

    def _drop_results(self, node: Node) -> None:
        for child in node.children:
            child.result = None

    def _make_ready(self, node: Node) -> None:
        if self.cancelled:
            self._fail(node, self.cancelled)
        elif (max_cpus := self.definition.max_cpus) and (cpus := self.weight_of(node.request)) > max_cpus:
            self._fail(node, Failure(f"It needs {cpus} CPUs, and the tree's max_cpus is {max_cpus}.", "fail"))
        else:
            self._move(node, Stage.READY)
            self.ready.setdefault(node.request, {})[node.id] = node

    def _fail(self, node: Node, failure: Failure) -> None:
        self._move(node, Stage.FAILED)
        node.failure = replace(failure, message=self.secrets.hide(failure.message))
        self.failed[node.id] = node

    def _move(self, node: Node, stage: Stage) -> None:
        if is_pilot(node):
            node.stage = stage
            return
        if node.stage is Stage.READY:
            group = self.ready[node.request]
            del group[node.id]
            if not group:
                del self.ready[node.request]
        elif node.stage is Stage.FAILED:
            node.failure = None
            del self.failed[node.id]
        self.counts[node.stage] -= 1
        self.counts[stage] += 1
        node.stage = stage
