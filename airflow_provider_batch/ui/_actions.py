"""The buttons."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Literal

from airflow_provider_batch._admin.resubmit import resubmit
from airflow_provider_batch._jobs.stop import StopReason, stop
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import ActionResult
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site

Action = Literal["cancel", "hold", "release", "resubmit"]

log = logging.getLogger(__name__)


async def act(
    site: Site, action: Action, handles: Sequence[JobHandle], resources: Resources, user: str
) -> Sequence[ActionResult]:
    if action == "cancel":
        return await stop(site, handles, StopReason.REQUESTED, f"cancelled by {user} in Airflow")
    if action == "hold":
        return await control.hold(site, handles, f"held by {user} in Airflow")
    if action == "release":
        return await control.release(site, handles)
    return await resubmit(site, handles, None, resources, log)
