"""A step of a task that runs one job."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from airflow_provider_batch._airflow import masking
from airflow_provider_batch._airflow.connections import settings_of
from airflow_provider_batch._airflow.steps.base import JobWait, Step, Wait
from airflow_provider_batch._airflow.task import AttemptStore, push_job, try_of
from airflow_provider_batch._airflow.verdicts import enact
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.replacements import standing_for
from airflow_provider_batch._jobs.stop import StopReason
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model.attempt import STORE_KEY
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.secrets import Secrets
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import Cause, JobStatus, State
from airflow_provider_batch._model.stored import decode


@dataclass
class JobStep(Step):
    spec: JobSpec

    @cached_property
    def _secrets(self) -> Secrets:
        return Secrets(masking.secrets_in(self.spec.to_json()))

    @cached_property
    def _run(self) -> JobRun:
        this, store = try_of(self.context), AttemptStore(self.context)
        return JobRun(self.site, self.spec, this, store, self.log, settings_of, self._secrets)

    @property
    def key_in_queue(self) -> str | None:
        return self._run.key_in_queue

    async def advance(self) -> Any:
        if "outcomes" in self.event and not await self._run.has_job():
            raise InvalidInput(
                f"The entry {STORE_KEY!r} was deleted from the task's state store while its job ran, so the job's "
                f"result cannot be fetched. {decode(Outcome, self.event['outcomes'][0]).message}"
            )
        handle = await self._run.start()
        if "outcomes" in self.event:
            outcome = decode(Outcome, self.event["outcomes"][0])
        elif self._run.attempt and self._run.attempt.outcome:
            outcome = self._run.attempt.outcome
        else:
            await self._push(handle, JobStatus(handle.job_id, State.QUEUED))
            if self.deferrable:
                return await self._defer(handle)
            outcome = await watch(self.site, handle, self.spec.rules, self.log, self._secrets)
        outcome, result = await self._run.finish(outcome)
        await self._push(handle, outcome.status)
        enact(outcome, self.log)
        return result

    async def _defer(self, handle: JobHandle) -> Wait:
        path = await masking.leave(self.site, handle, self._secrets) if self._secrets else None
        return JobWait(handle, self.spec.rules, path)

    async def stop(self, why: StopReason) -> None:
        if handle := await self._run.stop(why):
            with contextlib.suppress(Exception):  # after a clear, Airflow takes no more writes from this try
                await self._push(handle, JobStatus(handle.job_id, State.CANCELLED, Cause.REMOVED, reason=str(why)))

    async def _push(self, handle: JobHandle, status: JobStatus) -> None:
        await push_job(self.context, standing_for(handle, status))
