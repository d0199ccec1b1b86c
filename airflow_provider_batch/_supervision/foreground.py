"""A job for a person at a terminal: it lives only as long as they wait for it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import PurePosixPath

from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._supervision import control, submitting, waiting
from airflow_provider_batch._supervision.job_run import JobRun, MemoryStore
from airflow_provider_batch._supervision.log import Log
from airflow_provider_batch._supervision.site import Paths, Site
from airflow_provider_batch._supervision.stop import (
    StopReason,
    stop,
)
from airflow_provider_batch._supervision.watch import watch
from airflow_provider_batch._transport import files


async def run(site: Site, spec: JobSpec, log: Log, settings_of: Callable[[str], Awaitable[Settings]]) -> Outcome:
    """Whatever interrupts this cancels the job, since no task and no ``reap`` ever would."""
    job = JobRun(site, spec, Try(Owner()), MemoryStore(), log, settings_of)
    handle = await waiting.submit(job, log)
    try:
        return await watch(site, handle, spec.rules, log)
    except BaseException:
        name = f"{site.scheduler.title} job {control.name_of(handle)}"
        try:
            [result] = await stop(site, [handle], StopReason.INTERRUPTED)
            fault = None if result.ok else result.detail
        except Outage as outage:
            fault = str(outage)
        if fault is None:
            log.warning("Cancelled %s", name)
        else:
            log.warning("%s may still be running. Use `airflow batch cancel`. %s", name, fault)
        raise


async def rehearse(settings: Settings, spec: JobSpec) -> Rendered:
    """What ``run`` would submit, but for the random part of its key. Nothing is written, not even ``work_dir``."""
    async with _UntouchedSite(settings) as site:
        owner = Owner()
        key = new_key(settings.deployment, owner, 0)
        directory = await submitting.new_directory(site, owner, key)
        return await site.scheduler.render(await submitting.describe_submission(site, spec, owner, key, directory))


class _UntouchedSite(Site):
    async def paths(self) -> Paths:
        if self._paths is None:
            home = to_text((await files.shell(self.transport, 'printf %s "$HOME"')).stdout)
            self._paths = Paths(home, str(PurePosixPath(Paths(home, "", "").resolve(self.settings.work_dir))), "")
        return self._paths
