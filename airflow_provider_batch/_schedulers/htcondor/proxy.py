"""The X.509 proxy of jobs on one schedd."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_provider_batch._model.dag import is_dag
from airflow_provider_batch._model.errors import AccessDenied, Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.status import ActionResult
from airflow_provider_batch._schedulers.htcondor import ads, constraints, holds, quoting
from airflow_provider_batch._schedulers.htcondor.ads import Ad
from airflow_provider_batch._schedulers.htcondor.bindings import BindingsClient
from airflow_provider_batch._schedulers.htcondor.client import Client
from airflow_provider_batch._schedulers.htcondor.handles import AdIndex

_PATH, _SUBMITTED_PATH, _EXPIRATION = "x509userproxy", "SUBMIT_x509userproxy", "x509UserProxyExpiration"
_ATTRIBUTES = (*ads.IDENTITY, *ads.SPOOL, "HoldReasonCode", _PATH, _SUBMITTED_PATH, _EXPIRATION)
_MOST_IDS = 5000  # in one command line


def attached(settings: Settings, path: str | None) -> Settings:
    """The proxy as one of the connection's default options, so that a job which names its own keeps that."""
    if path is None:
        return settings
    options = {_PATH: quoting.text(path, "x509_proxy"), **settings.defaults.options}
    return settings.model_copy(update={"defaults": settings.defaults.model_copy(update={"options": options})})


async def give(
    client: Client, schedd: str | None, chosen: Sequence[JobHandle], path: str, expires: int
) -> list[list[ActionResult]]:
    """Only to jobs that were submitted with this file, so that no job ever changes its identity."""

    async def look() -> dict[str, Ad | None]:
        queue = AdIndex((await client.query(schedd, constraints.for_handles(chosen), _ATTRIBUTES, factories=False)).ads)
        return {member: queue.job(handle, member) for handle in chosen for member in handle.members}

    # A job with no ad has ended since, or is yet to be made by its factory. Neither has a copy.
    before = {job: ad for job, ad in (await look()).items() if ad and ad.get("HoldReasonCode") != holds.SPOOLING}
    of_dags = {member for handle in chosen if is_dag(handle) for member in handle.members}
    # DAGMan itself needs none, and a node may name its own.
    before = {job: ad for job, ad in before.items() if job not in of_dags or not _not_ours(ad, path)}
    faults = {job: _not_ours(ad, path) for job, ad in before.items()}
    behind = {job: ad for job, ad in before.items() if not faults[job] and ad.get(_EXPIRATION, 0) < expires}
    # An unspooled job reads the file itself, but the schedd judges it by the expiry in its ad.
    unspooled = [job for job, ad in behind.items() if not ads.is_spooled(ad)]
    said = None
    for start in range(0, len(unspooled), _MOST_IDS):
        said = await client.edit(schedd, unspooled[start : start + _MOST_IDS], {_EXPIRATION: str(expires)}) or said
    for job in behind.keys() - set(unspooled):
        faults[job] = await _send(client, schedd, job, path)
    after = await look() if behind else {}
    for job, old in behind.items():
        # Delegation may shorten the life of a spooled copy.
        least = old.get(_EXPIRATION, 0) + 1 if ads.is_spooled(old) else expires
        if (ad := after[job]) is None or ads.is_finished(ad):
            faults[job] = None
        elif not faults[job] and ad.get(_EXPIRATION, 0) < least:
            faults[job] = f"the schedd did not take the new expiry. {said or ''}".strip()
    return [[ActionResult(job, not faults.get(job), faults.get(job) or "") for job in each.members] for each in chosen]


def _not_ours(ad: Ad, path: str) -> str | None:
    own = ad.get(_SUBMITTED_PATH, ad.get(_PATH))
    if own == path:
        return None
    return f"it was submitted with another proxy, {own}" if own else "it was submitted without a proxy"


async def _send(client: Client, schedd: str | None, job: str, path: str) -> str | None:
    if not isinstance(client, BindingsClient):
        return "it is spooled, and only client=bindings can send it a proxy"
    try:
        await client.refresh_proxy(schedd, job, path)
    except AccessDenied:
        raise
    except Outage as error:
        return str(error)
    return None
