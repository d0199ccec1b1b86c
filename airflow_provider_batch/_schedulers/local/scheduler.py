"""The scheduler contract, on this machine's own queue."""

from __future__ import annotations

import asyncio
import os
import re
import socket
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput, Outage, SubmitRefused
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.options import options_for
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.spec import JobSpec, Kind
from airflow_provider_batch._model.status import ActionResult
from airflow_provider_batch._model.submission import MAX_JOBS_PER_SUBMISSION, Rendered, Submission
from airflow_provider_batch._schedulers.base import Answer, Scheduler, Snapshot, Statuses, per_group
from airflow_provider_batch._schedulers.local import job_queue
from airflow_provider_batch._schedulers.local.dispatch import dispatch
from airflow_provider_batch._schedulers.local.plan import Plan, login_environment, plan_command, slots_of
from airflow_provider_batch._schedulers.local.sbatch_script import plan_script
from airflow_provider_batch._schedulers.local.settings import LocalSettings
from airflow_provider_batch._schedulers.local.store import Store, has_queue
from airflow_provider_batch._schedulers.local.submit_file import plan_submit_file
from airflow_provider_batch._schedulers.slurm import arrays
from airflow_provider_batch._transport.base import Transport
from airflow_provider_batch._transport.work_dir import expand_work_dir

LOCK_TIMEOUT = 30.0  # seconds to wait for another process that is changing the queue
# Where a job's directory is in its work_dir. A tree's comes first, since a work_dir may itself be named "jobs".
_JOB_DIRECTORY = re.compile(r"(.*)/trees/[0-9a-f]+/jobs/[0-9a-f]+|(.*)/jobs(?:/[^/]+){4}", re.DOTALL)


class LocalScheduler(Scheduler):
    settings: LocalSettings
    title = "Local"
    enforces_walltime = True

    def __init__(self, settings: LocalSettings, transport: Transport) -> None:
        if settings.host or settings.ssh_conn_id:
            raise InvalidInput(
                f"Connection {settings.conn_id!r}: batch_local runs jobs on this machine, and cannot reach "
                f"{settings.host or settings.ssh_conn_id}. Remove the host, or use a connection of your cluster's type."
            )
        super().__init__(settings, transport)
        self._host = socket.gethostname()
        self._work_dir: str | None = None

    def options_of(self, spec: JobSpec) -> dict[str, Any]:
        """A user's file runs here as on its own scheduler, and so with that one's options."""
        imitated = {Kind.SCRIPT: "slurm", Kind.SUBMIT_FILE: "htcondor"}.get(spec.kind, "")
        return options_for(spec.options, imitated, self.settings.conn_type)

    def narrowed(self, spec: JobSpec, script: str, indexes: Sequence[int]) -> JobSpec | str:
        return arrays.narrowed(spec, self.options_of(spec), script, indexes)

    async def version(self) -> str:
        await self._with_queue(dispatch)
        return f"Local backend on {self._host}, with {slots_of(self.settings)} CPU slots"

    def handle_for(self, job_id: str) -> JobHandle:
        if not (match := job_queue.JOB_ID.fullmatch(job_id)):
            raise InvalidInput(f"{job_id!r} is not the id of a local job. Write it like 17, 17_3 or 17.0.")
        return JobHandle(self.settings.conn_type, match[1], members=() if job_id == match[1] else (job_id,))

    async def max_array_size(self) -> int:
        return MAX_JOBS_PER_SUBMISSION

    async def render(self, submission: Submission) -> Rendered:
        plan = await self._plan(submission, 0, {})
        indexes = tuple(job.position for job in plan.jobs) if plan.is_array else None
        return Rendered(
            submission,
            plan.describe(),
            plan.files,
            indexes,
            cwd=plan.cwd,
            warnings=plan.warnings,
            user_hold=plan.user_hold,
            walltime=plan.jobs[0].resources.walltime if plan.jobs else None,
        )

    async def submit_held(self, rendered: Rendered) -> JobHandle:
        submission = rendered.submission
        # The elements of a script's array each have a job id of their own.
        count = len(rendered.indexes or [0]) if submission.spec.kind is Kind.SCRIPT else 1
        number = await self._with_queue(partial(job_queue.reserve_ids, count=count))
        try:
            plan = await self._plan(submission, number, rendered.files)
        except InvalidInput as error:
            raise SubmitRefused(str(error)) from None
        handle = JobHandle(
            scheduler=self.settings.conn_type,
            job_id=str(number),
            cluster=self._host,
            key=submission.key,
            submitted_at=time.time(),
            directory=submission.directory,
            wrapped=submission.spec.kind.is_wrapped,
            array=plan.is_array,
            user_hold=plan.user_hold,
        )
        return await self._with_queue(partial(job_queue.add, handle=handle, plan=plan, slots=slots_of(self.settings)))

    async def find(self, key_prefix: str) -> list[JobHandle]:
        def look(store: Store) -> list[JobHandle]:
            dispatch(store)
            return job_queue.find(store, key_prefix)

        found = await self._with_queue(look)
        # An earlier release took a variable in work_dir for part of the name.
        if (literal := self.settings.work_dir) != self._work_dir and has_queue(queue := self._queue_in(literal)):
            found += await self._with_queue(look, queue)
        return found

    async def query(self, handles: Sequence[JobHandle]) -> Snapshot:
        for handle in handles:
            if refusal := self._refusal(handle):
                raise InvalidInput(refusal)

        def describe(selections: list[dict[str, sqlite3.Row]]) -> Snapshot:
            status_of = partial(job_queue.status_of, host=self._host, now=(now := time.time()))
            return Snapshot(now, [{name: status_of(name, job) for name, job in jobs.items()} for jobs in selections])

        return await asyncio.to_thread(describe, await self._with_own_queues(handles, job_queue.select))

    async def history(self, handles: Sequence[JobHandle]) -> Sequence[Statuses]:
        snapshot = await self.query(handles)
        return [{name: each for name, each in jobs.items() if each.state.is_final} for jobs in snapshot.statuses]

    async def cancel(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        results = await self._act(handles, partial(job_queue.cancel, reason=reason), is_done_when_gone=True)
        for directory in filter(None, set((await self._queues_of(handles)).values())):
            await self._with_queue(job_queue.wake_cancelled, directory)
        return results

    async def hold(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        return await self._act(handles, partial(job_queue.hold, reason=reason))

    async def release(self, handles: Sequence[JobHandle]) -> list[ActionResult]:
        return await self._act(handles, job_queue.release)

    async def edit(self, handles: Sequence[JobHandle], resources: Resources) -> list[ActionResult]:
        return await self._act(handles, partial(job_queue.edit, resources=resources.clamp(self.settings.limits)[0]))

    async def _plan(self, submission: Submission, number: int, files: Mapping[str, bytes]) -> Plan:
        """``number`` is the submission's id, which users' files put into names; it is 0 until there is one."""
        if submission.size is not None and not 1 <= submission.size <= MAX_JOBS_PER_SUBMISSION:
            raise InvalidInput(f"An array has from 1 to {MAX_JOBS_PER_SUBMISSION} jobs, not {submission.size}.")
        login = await login_environment()
        if (kind := submission.spec.kind) is Kind.COMMAND:
            return await asyncio.to_thread(plan_command, submission, self.settings, login)
        if kind is Kind.SCRIPT:
            return await asyncio.to_thread(plan_script, submission, self.settings, number, login)
        if kind is Kind.SUBMIT_FILE:
            return await plan_submit_file(submission, self.settings, number, login, files)
        raise InvalidInput(f"{kind} needs an HTCondor connection, and {self.settings.conn_id!r} is batch_local.")

    async def _act(
        self, handles: Sequence[JobHandle], action: job_queue.Action, *, is_done_when_gone: bool = False
    ) -> list[ActionResult]:
        def change(store: Store | None, handle: JobHandle) -> Sequence[ActionResult]:
            if refusal := self._refusal(handle):
                return [ActionResult(member, False, refusal) for member in handle.members or [handle.job_id]]
            return job_queue.act(store, handle, action, is_done_when_gone=is_done_when_gone)

        changed = await self._with_own_queues(handles, change, dispatch_first=False)
        return [result for results in changed for result in results]

    def _refusal(self, handle: JobHandle) -> str | None:
        if handle.cluster in (None, self._host):
            return None
        return (
            f"Local job {handle.job_id} was submitted on {handle.cluster}, and this is {self._host}: "
            "batch_local cannot follow a job from another host. "
            "Run the worker and the triggerer on one host, or set deferrable=False."
        )

    def _queue_in(self, work_dir: str) -> str:
        """Hosts that share a home directory each have a queue of their own."""
        return os.path.join(os.path.expanduser(work_dir), ".local-queue", self._host)

    async def _own_work_dir(self) -> str:
        self._work_dir = self._work_dir or await expand_work_dir(self.transport, self.settings)
        return self._work_dir

    async def _queues_of(self, handles: Sequence[JobHandle]) -> dict[str | None, str | None]:
        """
        For the work_dir of each handle, the directory of its queue, or None if that is gone.

        The connection's present queue stands in for a missing one: the work_dir may have been moved there.
        """
        own = await self._own_work_dir()

        def queue_of(work_dir: str | None) -> str | None:
            return next(filter(has_queue, map(self._queue_in, filter(None, (work_dir, own)))), None)

        return await asyncio.to_thread(lambda: {each: queue_of(each) for each in set(map(_work_dir_of, handles))})

    async def _with_own_queues(
        self,
        handles: Sequence[JobHandle],
        work: Callable[[Store | None, JobHandle], Answer],
        *,
        dispatch_first: bool = True,
    ) -> list[Answer]:
        """
        Do the work for each handle in the queue that it was submitted to, with None for a queue that is gone.

        With no daemon, the dispatch is what notices a dead supervisor or a restart, and starts the jobs that fit.
        """
        queues = await self._queues_of(handles)

        async def in_queue(directory: str | None, own: Sequence[JobHandle]) -> list[Answer]:
            def work_on_all(store: Store) -> list[Answer]:
                if dispatch_first:
                    dispatch(store)
                answers = [work(store, handle) for handle in own]
                if not dispatch_first:
                    dispatch(store)
                return answers

            return await self._with_queue(work_on_all, directory) if directory else [work(None, each) for each in own]

        return await per_group(handles, in_queue, lambda handle: queues[_work_dir_of(handle)])

    async def _with_queue(self, work: Callable[[Store], Answer], directory: str | None = None) -> Answer:
        """Do the work in one transaction, off the event loop. The connection's own queue is made if it is missing."""
        directory = directory or self._queue_in(await self._own_work_dir())

        def run() -> Answer:
            try:
                with closing(Store(directory, lock_timeout=LOCK_TIMEOUT)) as store, store.transaction():
                    return work(store)
            except (sqlite3.Error, OSError) as error:
                raise Outage(f"Could not use the local queue in {directory}: {error}") from error

        transaction = asyncio.ensure_future(asyncio.to_thread(run))
        try:
            return await asyncio.shield(transaction)
        except asyncio.CancelledError:  # the thread goes on, and whoever cleans up must see the job that it adds
            await asyncio.gather(transaction, return_exceptions=True)
            raise


def _work_dir_of(handle: JobHandle) -> str | None:
    """The one that the job was submitted with, whatever the connection says now. A bare id does not tell."""
    if handle.marker:
        return os.path.dirname(handle.marker)
    match = _JOB_DIRECTORY.fullmatch(handle.directory or "")
    return (match[1] or match[2]) if match else None
