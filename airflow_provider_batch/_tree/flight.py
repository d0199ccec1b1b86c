"""Following one claimed submission, until each of its jobs has ended."""

from __future__ import annotations

import asyncio
import contextlib
import itertools

from airflow_provider_batch._jobs.follow import Enforcer
from airflow_provider_batch._jobs.logs import LogFollower
from airflow_provider_batch._model import exit_record, job_directory
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Slice
from airflow_provider_batch._tree.harvest import Ended
from airflow_provider_batch._tree.nodes import Node, NodeSubmission


class Flight:
    """
    Follows ``nodes``, by job id. With ``logs``, their output is copied too.

    :ivar ended: jobs that have an exit record or the scheduler's final word, until their nodes are settled
    """

    def __init__(
        self,
        site: Site,
        submission: NodeSubmission,
        nodes: dict[str, Node],
        rules: Rules,
        news: asyncio.Event,
        log: Log,
        logs: LogFollower | None,
        *,
        is_fresh: bool,
    ) -> None:
        self._site, self._batch, self._nodes, self.logs = site, submission, nodes, logs
        self._attempts = {member: node.attempts for member, node in nodes.items()}
        self._exit_stack = contextlib.ExitStack()
        self.subscription = self._exit_stack.enter_context(
            site.poller.subscribe(submission.handle.only(nodes), news, records_suffice=is_fresh and not logs)
        )
        self._enforcer = Enforcer(site, self.subscription, rules, log)
        self._running: set[str] = set()
        self._record_paths: dict[str, str] = {}
        self._open_count = len(submission.open)
        self._withdrawals_seen = 0
        self.ended: dict[str, Ended] = {}

    def land(self) -> None:
        self._exit_stack.close()

    @property
    def is_over(self) -> bool:
        return not self._nodes

    @property
    def running(self) -> int:
        return len(self._running)

    def drop_settled(self) -> None:
        """Let go of the nodes that the journal has settled, whoever wrote it."""
        if self._open_count != len(self._batch.open):
            self._open_count = len(self._batch.open)
            for member in self._nodes.keys() - self._batch.open.keys():
                del self._nodes[member]
                self._running.discard(member)
                self.ended.pop(member, None)
                self._enforcer.forget(member)

    def _end_withdrawn(self) -> None:
        if self._batch.cancel_orders != self._withdrawals_seen:
            self._withdrawals_seen = self._batch.cancel_orders
            for member in [member for member, node in self._nodes.items() if node.after_cancel]:
                self._enforcer.end(member, "its task was stopped or cleared, or its tree was stopped")
            self._site.poller.hurry(self.subscription)  # only a job that a query has shown is cancelled

    async def take_news(self) -> list[tuple[Node, JobStatus]]:
        """Apply the policy, note which jobs have ended, and return the changes of state."""
        self.take_files()
        self._end_withdrawn()
        news = self._enforcer.take_news()
        for status in await self._enforcer.act():
            self._ended(status.job_id).status = status
        for status in news:
            if status.state is State.RUNNING:
                self._running.add(status.job_id)
            else:
                self._running.discard(status.job_id)
            if self.logs and (status.state is State.RUNNING or status.state.is_final):
                self.logs.follow(status, name_job=False)
            if not status.state.is_final and status.starts > 1:  # the record of an earlier start says nothing now
                self.ended.pop(status.job_id, None)
        return [(self._nodes[status.job_id], status) for status in news]

    async def drain_logs(self) -> None:
        if self.logs:
            self.take_files()
            self.subscription.expected = {}
            for ended in self.ended.values():  # it may have started and ended between two queries
                out, err = (f"{ended.directory}/{name}" for name in (job_directory.STDOUT, job_directory.STDERR))
                self.logs.follow(JobStatus(ended.job_id, State.RUNNING, stdout=out, stderr=err), name_job=False)
            await self.logs.drain()
            self.logs = None

    def take_files(self) -> None:
        arrived, self.subscription.arrived = self.subscription.arrived, {}
        for path, content in arrived.items():
            if (member := self._record_paths.get(path)) is None:
                if self.logs:
                    self.logs.take(path, content)
            elif member in self._nodes and (record := ExitRecord.parse(content.data)):
                self._ended(member).record = record
                if record.exit_code != 0 or record.stopped:  # a failure waits for the scheduler's word
                    self._site.poller.hurry(self.subscription)

    def expect_files(self, queued: int) -> int:
        """
        Look for the exit records of running jobs, and of up to ``queued`` that are next in line: a short job
        starts and ends between two queries. Return how many of those there were.
        """
        self.take_files()
        waiting = (member for member in self._nodes if member not in self._running and member not in self.ended)
        next_in_line = list(itertools.islice(waiting, queued))
        self._record_paths = {
            f"{self._batch.handle.directory_of(member)}/{job_directory.EXIT_RECORD}": member
            for member in (*self._running, *next_in_line)
            if member not in self.ended
        }
        wanted = [Slice(path, 0, exit_record.MAX_BYTES) for path in self._record_paths]
        self.subscription.expected = {piece.path: piece for piece in wanted + (self.logs.wanted() if self.logs else [])}
        return len(next_in_line)

    def _ended(self, member: str) -> Ended:
        if member not in self.ended:
            directory = str(self._batch.handle.directory_of(member))
            self.ended[member] = Ended(self._nodes[member], self._attempts[member], member, directory)
        return self.ended[member]
