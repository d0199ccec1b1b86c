"""A step of a task that runs one job."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from airflow_provider_batch._airflow import task
from airflow_provider_batch._airflow.connections import settings_of
from airflow_provider_batch._airflow.steps.base import JobWait, Pause, Step, Wait
from airflow_provider_batch._airflow.task import AttemptStore, push_job, try_of
from airflow_provider_batch._airflow.verdicts import enact
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.logs import OutputCopier
from airflow_provider_batch._jobs.replacements import standing_for
from airflow_provider_batch._jobs.reuse import reused_from
from airflow_provider_batch._jobs.stop import StopReason
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.attempt import STORE_KEY
from airflow_provider_batch._model.errors import NoSpace, Unreadable
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.secrets import Secrets
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._model.stored import decode
from airflow_provider_batch._model.wording import describe_usage
from airflow_provider_batch._site.log import masked
from airflow_provider_batch._staging.job_files import secrets_file, stored_secrets


@dataclass
class JobStep(Step):
    spec: JobSpec
    for_xcom: bool

    @cached_property
    def _secrets(self) -> Secrets:
        return Secrets(task.secrets_in(self.spec.to_json()))

    @cached_property
    def _run(self) -> JobRun:
        this, store = try_of(self.context), AttemptStore(self.context, self.event.get("entry"))
        return JobRun(
            self.site, self.spec, this, store, self.log, settings_of, self._secrets, is_resumed=self.is_resumed
        )

    def pause(self, seconds: float) -> Pause:
        return Pause(seconds, self._run.key_in_queue)

    async def advance(self) -> Any:
        run, told = self._run, decode(Outcome, self.event["outcomes"][0]) if "outcomes" in self.event else None
        if told and not await run.has_job() and not (run.attempt and run.attempt.chain.links):
            raise Unreadable(
                f"The entry {STORE_KEY!r} was deleted from the task's state store while its job ran, so the job's "
                f"result cannot be fetched. {told.message}"
            )
        if self.spec.reuse and (reused := await run.reuse()):
            entry, delivery = reused
            status = JobStatus(entry.source.job_id, State.SUCCEEDED, directory=entry.directory)
            await push_job(self.context, status, reused_from=reused_from(entry.source))
            return delivery
        while True:
            handle = await run.start()
            assert run.attempt is not None
            # In a chain, what the trigger told may be of the link before.
            is_current = told and (not run.attempt.chain.links or told.status.directory == handle.directory)
            outcome = told if is_current else None
            if outcome and outcome.verdict is Verdict.CONTINUE:
                await self._keep_output(outcome.status)
            if not (outcome := outcome or run.attempt.outcome):
                await self._push(handle, JobStatus(handle.job_id, State.QUEUED))
                if self.deferrable and (wait := await self._wait_for(handle)):
                    return wait
                outcome = await watch(self.site, handle, self.spec.rules, self.log, self._secrets, for_task=True)
            outcome, delivery = await run.finish(outcome, for_xcom=self.for_xcom)
            if last := await run.continues(outcome):
                if run.attempt.chain.links:
                    self.log.info("Usage of the whole chain: %s", describe_usage(last.status))
                await self._push(handle, last.status)
                enact(last, self.log)
                return delivery

    async def _keep_output(self, status: JobStatus) -> None:
        """Airflow empties a trigger's log when the same try defers again."""
        output = OutputCopier(self.site, masked(self.log, self._secrets))
        output.follow(status, name_job=True)
        await output.drain()

    async def _wait_for(self, handle: JobHandle) -> Wait | None:
        """None if the triggerer cannot be told what to hide of the job's output."""
        path = f"{handle.directory}/{job_directory.SECRETS}" if self._secrets else None
        stored = await stored_secrets(self.site, path) if path else None
        if path and not (stored and stored.values == self._secrets.values):
            try:
                await self.site.write({path: secrets_file(self._secrets)})
            except NoSpace as full:
                self.log.warning("We wait in the worker, which knows the job's secrets. %s", full)
                return None
        attempt = None if self.spec.checkpoint else self._run.attempt  # a step of a chain must see the latest entry
        return JobWait(handle, self.spec.rules, path, entry=attempt.to_json() if attempt else None)

    async def stop(self, why: StopReason) -> None:
        if handle := await self._run.stop(why):
            with contextlib.suppress(Exception):  # after a clear, Airflow takes no more writes from this try
                await self._push(handle, JobStatus(handle.job_id, State.CANCELLED, Cause.REMOVED, reason=str(why)))

    async def _push(self, handle: JobHandle, status: JobStatus) -> None:
        settings, asked = self.site.settings, self.spec.resources
        if self.spec.command and not self.spec.options:  # nothing stands between the arguments and the defaults
            asked = asked.over(settings.defaults.resources)
        asked = asked.clamp(settings.limits)[0]
        gpu_type = asked.gpu_type if status.requested.gpus else None
        unreported = Resources(ntasks=asked.ntasks, ntasks_per_node=asked.ntasks_per_node, gpu_type=gpu_type)
        status = replace(status, requested=status.requested.completed_by(unreported))
        await push_job(self.context, standing_for(handle, status), **({"reused_from": None} if self.spec.reuse else {}))
