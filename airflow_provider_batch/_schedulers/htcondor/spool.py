"""
Jobs whose files travel through the schedd's spool directory.

The schedd holds such a job until its input arrives, so sending the input is what releases it. When it has finished,
it stays in the queue until its output is fetched.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

from airflow_provider_batch._model.errors import AccessDenied, Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.status import JobStatus, State
from airflow_provider_batch._schedulers.htcondor import ads, constraints, holds
from airflow_provider_batch._schedulers.htcondor.ads import Ad
from airflow_provider_batch._schedulers.htcondor.bindings import BindingsClient
from airflow_provider_batch._schedulers.htcondor.client import Action, Answer
from airflow_provider_batch._schedulers.htcondor.handles import AdIndex

log = logging.getLogger(__name__)

_STRANDED = "its input was never sent, and the process that could send it is gone"
_ATTRIBUTES = (*ads.IDENTITY, *ads.SPOOL, "HoldReasonCode")


class Spool:
    def __init__(self, client: BindingsClient) -> None:
        self._client = client

    async def send(self, schedd: str | None, chosen: Sequence[JobHandle]) -> None:
        """Send the input of jobs that wait for it, and remove those whose input nobody can send."""
        ours = [handle for handle in chosen if handle.key]
        if not ours:
            return
        answer = await self._client.query(schedd, constraints.for_handles(ours), _ATTRIBUTES, factories=False)
        waiting = [ad for ad in _ads_of(ours, answer) if _waits_for_input(ad)]
        sendable = await self._client.unspooled(schedd)
        for cluster in sendable.intersection(ad["ClusterId"] for ad in waiting):
            await self._client.spool(schedd, cluster)
        if stranded := [ads.job_id(ad) for ad in waiting if ad["ClusterId"] not in sendable]:
            await self._client.act(schedd, Action.REMOVE, stranded, _STRANDED)

    async def collect(self, schedd: str | None, asked: Sequence[JobHandle], answer: Answer) -> Answer:
        """Fetch the output of finished jobs, let them go, and return the answer as it then stands."""
        finished = [ad for ad in _ads_of(asked, answer) if ad["JobStatus"] == ads.COMPLETED and ads.is_spooled(ad)]
        changed: dict[str, Ad] = {}
        for ad in finished:
            job_id = ads.job_id(ad)
            try:
                if "StageOutFinish" not in ad:
                    await self._client.retrieve(schedd, job_id)
                changed[job_id] = {**ad, "StageOutFinish": answer.now}
            except AccessDenied:
                raise
            except Outage as error:  # one job's output must not hide the statuses of the others
                log.warning("Could not fetch the output of HTCondor job %s: %s", job_id, error)
        # The schedd notes the fetch a moment later, and lets the job go then, unless its leave_in_queue says otherwise.
        if lingering := [ads.job_id(ad) for ad in finished if "StageOutFinish" in ad]:
            await self._client.act(schedd, Action.REMOVE, lingering, "its output has been fetched")
        return replace(answer, ads=[ad if ads.is_factory(ad) else changed.get(ads.job_id(ad), ad) for ad in answer.ads])

    async def stranded(self, schedd: str | None, asked: Sequence[JobHandle], answer: Answer) -> dict[str, JobStatus]:
        """Jobs that will wait for their input for ever count as lost, so that they are cancelled and replaced."""
        waiting = [ad for ad in _ads_of(asked, answer) if _waits_for_input(ad)]
        sendable = await self._client.unspooled(schedd) if waiting else set()
        job_ids = [ads.job_id(ad) for ad in waiting if ad["ClusterId"] not in sendable]
        return {job_id: JobStatus(job_id, State.LOST, reason=_STRANDED, native_state="Held") for job_id in job_ids}


def _ads_of(asked: Sequence[JobHandle], answer: Answer) -> list[Ad]:
    """Someone else's job is only watched."""
    index = AdIndex(answer.ads)
    found = (index.job(handle, member) for handle in asked if handle.key for member in index.members(handle))
    return list({ads.job_id(ad): ad for ad in found if ad}.values())


def _waits_for_input(ad: Ad) -> bool:
    return bool(ad["JobStatus"] == ads.HELD and ad.get("HoldReasonCode") == holds.SPOOLING and not ads.is_spooled(ad))
