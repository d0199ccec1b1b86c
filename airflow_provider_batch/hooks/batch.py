"""Jobs from plain Python, on any scheduler."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from airflow.sdk import BaseHook, get_current_context

from airflow_provider_batch._admin import foreground, search
from airflow_provider_batch._admin.resubmit import resubmit
from airflow_provider_batch._airflow.connections import run_on_site, settings_of
from airflow_provider_batch._airflow.defaults import LOCAL_CONN_ID
from airflow_provider_batch._airflow.task import owner_of
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.ledger import MemoryStore
from airflow_provider_batch._jobs.replacements import standing_for
from airflow_provider_batch._jobs.stop import StopReason, stop_with_replacements
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.outcome import most_telling
from airflow_provider_batch._model.references import is_reference, parse_reference
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import ActionResult, JobStatus, ResubmitResult, State
from airflow_provider_batch._model.units import parse_duration
from airflow_provider_batch._site import control, proxy
from airflow_provider_batch._site.batcher import all_or_none
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.outputs import fetch_reference
from airflow_provider_batch._staging.references import check_references
from airflow_provider_batch._transport.time_limit import within

Answer = TypeVar("Answer")
Job = Mapping[str, Any] | str | int


class BatchHook(BaseHook):
    """
    Submit, watch and control jobs.

    Methods that take ``jobs`` take a list of handles or ids, and give one result for each, in order.
    A malformed id spoils only its own result. If the site does not answer they raise ``Outage``; ``wait`` waits on.

    :param conn_id: the connection to the cluster, of any scheduler's type; ``batch_local`` runs jobs on this machine
    """

    conn_name_attr = "conn_id"
    default_conn_name = LOCAL_CONN_ID
    conn_type: str | None = None
    hook_name = "Batch"

    def __init__(self, conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conn_id = self.default_conn_name if conn_id is None else conn_id
        self._is_conn_id_given = conn_id is not None

    def submit(self, spec: JobSpec) -> dict[str, Any]:
        """Queue a job, once, and return its handle as a JSON-able dict. The job is then the caller's to cancel."""
        if spec.reuse:
            raise InvalidInput("reuse is for tasks. The hook's submit always makes a job.")
        if spec.checkpoint:
            raise InvalidInput("A job with checkpoint needs its task to continue it. The hook's submit makes one job.")
        owner = Owner()
        with contextlib.suppress(RuntimeError):  # not inside a task
            owner = owner_of(get_current_context()["ti"])

        def submit(site: Site) -> Awaitable[JobHandle]:
            return foreground.submit(JobRun(site, spec, Try(owner), MemoryStore(), self.log, settings_of), self.log)

        return self._run(submit).to_json()

    def jobs(
        self, *, dag_id: str | None = None, run_id: str | None = None, task_id: str | None = None, failed: bool = False
    ) -> list[dict[str, Any]]:
        """
        Handles of the unfinished jobs of the connection's deployment, of one DAG run, or of one task in that run.

        :param failed: give instead the jobs that ended without success, and were neither retried nor resubmitted
        """
        scope, find = search.Scope(dag_id, run_id, task_id), search.failed if failed else search.live
        return [handle.to_json() for handle in self._run(lambda site: find(site, scope))]

    def status(self, jobs: Iterable[Job]) -> list[JobStatus]:
        """
        Return the present status of each job, without waiting.

        An id may cover many jobs, as an array's does. Its status is that of an unfinished one, or else of the worst.
        """

        async def look(site: Site, handles: list[JobHandle]) -> list[JobStatus]:
            found = zip(handles, await control.statuses(site, handles), strict=True)
            return [standing_for(handle, most_telling(statuses, Rules())) for handle, statuses in found]

        return self._for_each(jobs, look, _unknown)

    def wait(self, jobs: Iterable[Job], *, timeout: timedelta | float | str | None = None) -> list[JobStatus]:
        """
        Block until all have ended, and return their final statuses, each with its ``result``. A failure does not raise.

        A handle's job is treated as its spec says (``held_timeout`` and so on); a bare id is only watched.
        After ``timeout`` this raises ``TimeoutError``, and leaves the jobs alone.
        """
        limit = None if timeout is None else parse_duration(timeout, "timeout").total_seconds()

        async def wait(site: Site, handles: list[JobHandle]) -> list[JobStatus]:
            try:
                return await within(limit, all_or_none(foreground.wait(site, handle, self.log) for handle in handles))
            except TimeoutError:
                raise TimeoutError(f"The jobs had not all ended after {limit:g} s. They are left alone.") from None

        return self._for_each(jobs, wait, _unknown)

    def fetch(self, reference: Mapping[str, Any], destination: str | os.PathLike[str]) -> Path:
        """
        Copy a file or a directory from the cluster to this machine, whole or not at all, and return where it is.

        A hook that was given no ``conn_id`` uses the reference's.

        :param reference: from ``produces``, a returned ``Path``, or ``cluster_file``
        :param destination: its new name; or a directory to put it in, if that ends in a slash or, for a file, exists
        """
        if not is_reference(reference):
            raise InvalidInput(
                f"fetch takes one reference, not a {type(reference).__name__}. "
                "Those come from produces, a returned Path, or cluster_file."
            )
        given = parse_reference(reference)
        if not (path := os.path.expanduser(destination)):
            raise InvalidInput("destination is empty.")
        if given["conn_id"] not in (None, self.conn_id) and not self._is_conn_id_given:
            return type(self)(given["conn_id"]).fetch(given, path)

        async def fetch(site: Site) -> Path:
            found = (await check_references(site, [given], settings_of, deep=False))(given)
            is_directory = found["identity"].startswith("directory")
            return await fetch_reference(site, found["path"], path, self.log, is_directory=is_directory)

        return self._run(fetch)

    def cancel(self, jobs: Iterable[Job], *, reason: str = "cancelled through Airflow") -> list[ActionResult]:
        """
        Cancel the jobs. That succeeds for a finished or unknown job too.

        If a handle's job was resubmitted, the new job is cancelled.
        """

        def cancel(site: Site, handles: list[JobHandle]) -> Awaitable[list[ActionResult]]:
            return all_or_none(stop_with_replacements(site, handle, StopReason.REQUESTED, reason) for handle in handles)

        return self._for_each(jobs, cancel, _refused)

    def hold(self, jobs: Iterable[Job], *, reason: str = "held through Airflow") -> list[ActionResult]:
        """Keep the jobs from starting. On a cluster a running job is stopped, and starts anew when it is released."""
        return self._for_each(jobs, lambda site, handles: control.hold(site, handles, reason), _refused)

    def release(self, jobs: Iterable[Job]) -> list[ActionResult]:
        """Let held jobs start. That succeeds for a job that is queued or running too."""
        return self._for_each(jobs, control.release, _refused)

    def resubmit(
        self, jobs: Iterable[Job], *, dag_nodes: Sequence[str] | None = None, **resources: Any
    ) -> list[ResubmitResult]:
        """
        Edit and release a held or queued job, or submit a finished one anew. Whoever waits for it follows.

        :param dag_nodes: of a ``dag_file`` job, the nodes to run again with their descendants
        :param resources: such as ``memory="8G"``; cut to the connection's ``limits``
        """
        if isinstance(dag_nodes, str):
            raise InvalidInput("dag_nodes must be a list of node names. Put a single one in brackets.")
        asked = Resources.parse(resources)
        return self._for_each(
            jobs,
            lambda site, handles: resubmit(site, handles, dag_nodes, asked, self.log),
            lambda job_id, why: ResubmitResult(job_id, False, why),
        )

    def renew_proxy(self, jobs: Iterable[Job]) -> list[ActionResult]:
        """
        Run ``proxy_command`` now, give these jobs the new proxy, and release those held for their credential.

        With no ``proxy_command`` they get the file as it is. If the renewal fails, every result says why.
        """
        reading, trouble = self._run(lambda site: proxy.renew_now(site, self.log))

        async def hand_over(site: Site, handles: list[JobHandle]) -> list[ActionResult]:
            if trouble:
                return [_refused(control.name_of(handle), trouble) for handle in handles]
            return await proxy.hand_over(site, handles, reading)

        return self._for_each(jobs, hand_over, _refused)

    def credential_life(self) -> timedelta | None:
        """What is left of the connection's ``x509_proxy``: zero if it is expired or missing, None if there is none."""
        return self._run(proxy.life)

    def test_connection(self) -> tuple[bool, str]:
        """Ask the scheduler for its version and check ``work_dir``. Return whether that worked, and a message."""

        async def describe(site: Site) -> str:
            paths = await site.paths()
            return f"{await site.scheduler.version()} answers on {site.transport.host}; work_dir is {paths.work_dir}"

        try:
            return True, self._run(describe)
        except BatchError as error:
            return False, str(error)

    def _run(self, work: Callable[[Site], Awaitable[Answer]]) -> Answer:
        def checked(site: Site) -> Awaitable[Answer]:
            if self.conn_type and site.settings.conn_type not in (self.conn_type, "batch_local"):
                raise InvalidInput(
                    f"{type(self).__name__} needs a connection of type {self.conn_type}, "
                    f"and {self.conn_id!r} has type {site.settings.conn_type}."
                )
            return work(site)

        return run_on_site(self.conn_id, checked)

    def _for_each(
        self,
        jobs: Iterable[Job],
        work: Callable[[Site, list[JobHandle]], Awaitable[Sequence[Answer]]],
        malformed: Callable[[str, str], Answer],
    ) -> list[Answer]:
        if isinstance(jobs, str | int | Mapping):
            raise InvalidInput("jobs must be a list of handles or ids. Put a single one in brackets.")
        listed = list(jobs)

        async def run(site: Site) -> list[Answer]:
            answers: dict[int, Answer] = {}
            handles: dict[int, JobHandle] = {}
            for number, job in enumerate(listed):
                try:
                    handles[number] = control.handle_of(site, job)
                except InvalidInput as error:
                    answers[number] = malformed(str(job.get("job_id") if isinstance(job, Mapping) else job), str(error))
            if handles:
                answers.update(zip(handles, await work(site, list(handles.values())), strict=True))
            return [answers[number] for number in range(len(listed))]

        return self._run(run)


def _unknown(job_id: str, why: str) -> JobStatus:
    return JobStatus(job_id, State.LOST, reason=why)


def _refused(job_id: str, why: str) -> ActionResult:
    return ActionResult(job_id, False, why)
