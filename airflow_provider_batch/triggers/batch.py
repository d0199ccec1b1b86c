"""Waiting for jobs in the triggerer."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from airflow_provider_batch._airflow.ownership import is_under_way
from airflow_provider_batch._jobs.stop import Keys, StopReason, stop_by_key, stop_task_job
from airflow_provider_batch._jobs.watch import watch_all
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._model.secrets import NO_SECRETS, Secrets
from airflow_provider_batch._model.stored import decode, encode
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.job_files import stored_secrets
from airflow_provider_batch._staging.python.environments import wait_for_build
from airflow_provider_batch.triggers._base import BaseBatchTrigger


class BatchJobTrigger(BaseBatchTrigger):
    """Applies the policy to submitted jobs until all have ended. Its event has their ``outcomes``."""

    @classmethod
    def for_jobs(
        cls,
        conn_id: str,
        handles: Sequence[JobHandle],
        rules: Rules,
        deadline: float | None,
        *,
        mask_file: str | None = None,
    ) -> BatchJobTrigger:
        """``mask_file`` is on the submit host, and lists what to hide of the jobs' output."""
        work = {"handles": [handle.to_json() for handle in handles], "rules": encode(rules), "mask_file": mask_file}
        return cls(conn_id, work, deadline)

    @property
    def _handles(self) -> list[JobHandle]:
        return [JobHandle.from_json(stored) for stored in self.work["handles"]]

    async def wait(self, site: Site) -> dict[str, Any]:
        secrets: Secrets | None = NO_SECRETS
        if path := self.work.get("mask_file"):
            await site.retry_outages(lambda: site.check_reaches(self._handles[0]), self.log)
            secrets = await site.retry_outages(lambda: stored_secrets(site, path), self.log)
        if secrets is None:
            self.log.warning("%s cannot be read. The task will write it again, and then defer again.", path)
            return {}
        outcomes = await watch_all(site, self._handles, decode(Rules, self.work["rules"]), self.log, secrets)
        return {"outcomes": [encode(outcome) for outcome in outcomes]}

    async def stop(self, site: Site, why: StopReason) -> None:
        if not decode(Rules, self.work["rules"]).watch_only:
            for handle in self._handles:
                await stop_task_job(site, handle, why, self.log)


class BatchPauseTrigger(BaseBatchTrigger):
    """Waits out a full queue, an outage or an environment's build, after which the task carries on in a worker."""

    @classmethod
    def lasting(
        cls,
        conn_id: str,
        seconds: float,
        key: str | None,
        deadline: float | None,
        *,
        tree: object = None,
        build: str | None = None,
    ) -> BatchPauseTrigger:
        """``key`` tags any jobs that the task has queued so far. ``tree`` is the work of its ``BatchTreeTrigger``."""
        given = {name: value for name, value in {"tree": tree, "build": build}.items() if value}
        return cls(conn_id, {"seconds": seconds, "key": key, **given}, deadline)

    async def wait(self, site: Site) -> dict[str, Any]:
        if build := self.work.get("build"):
            await wait_for_build(site, build, self.log)
            return {"build": build}
        await asyncio.sleep(self.work["seconds"])
        return {}

    async def is_wanted(self) -> bool:
        # After a hand-over the pause may long be over, and the key that of a running job. Any try that gets to
        # a worker adopts or cancels what the key tags.
        return await is_under_way(self.task_instance)

    async def stop(self, site: Site, why: StopReason) -> None:
        if self.work["key"]:
            await stop_by_key(site, Keys([self.work["key"]]), why)
        if tree := self.work.get("tree"):
            from airflow_provider_batch.triggers.tree import BatchTreeTrigger

            await BatchTreeTrigger(self.conn_id, tree).stop(site, why)
