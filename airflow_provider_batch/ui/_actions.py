"""The buttons."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Literal

from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import ActionResult
from airflow_provider_batch._supervision import control, resubmission
from airflow_provider_batch._supervision.site import Site
from airflow_provider_batch._supervision.stop import (
    StopReason,
    stop,
)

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
    return await resubmission.resubmit(site, handles, None, resources, log)
