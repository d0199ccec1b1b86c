"""Keeping a connection's proxy alive: before a submit, while jobs wait, and on demand."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Collection, Sequence
from datetime import timedelta

from airflow_provider_batch._model.errors import AccessDenied, BatchError, InvalidInput, Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.status import ActionResult, Hold
from airflow_provider_batch._model.units import format_duration
from airflow_provider_batch._site import control, proxy_file
from airflow_provider_batch._site.access import Access
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.proxy_file import Reading
from airflow_provider_batch._site.tracker import Subscription

_log = logging.getLogger(__name__)

_CHECK_SECONDS = 60.0
# A spooled job's copy may live shorter than the file, so jobs get the file again even when it has not changed.
_GIVE_AGAIN_SECONDS = 3600.0
# A failing proxy_command may be counted against the account, so it is not run at every check.
_LONGEST_RETRY_SECONDS, _RETRY_SHARE_OF_LIFE = 900.0, 0.25


async def life(site: Access) -> timedelta | None:
    path = await proxy_file.path_of(site)
    return None if path is None else (await proxy_file.read(site, path)).life


async def check_before_submit(site: Access, walltime: timedelta | None, log: Log) -> None:
    """Renew the proxy if that is due. Raises ``AccessDenied`` if there is then none that is valid."""
    if (path := await proxy_file.path_of(site)) is None:
        return
    reading, trouble = await _renewed(site, await proxy_file.read(site, path), log)
    if not reading.life:
        raise AccessDenied(trouble or _standing(site, reading))
    if trouble:
        log.warning("%s", trouble)
    elif walltime and reading.life < walltime and not site.settings.proxy_command:
        log.warning("%s That is less than the job's walltime, and there is no proxy_command.", _standing(site, reading))


async def renew_now(site: Access, log: Log) -> tuple[Reading, str | None]:
    """The proxy as it then stands, and what is wrong if it was not renewed."""
    if (path := await proxy_file.path_of(site)) is None:
        raise InvalidInput(f"Connection {site.settings.conn_id!r} has no x509_proxy to renew.")
    reading, trouble = await _renewed(site, await proxy_file.read(site, path), log, is_forced=True)
    if trouble:
        log.warning("%s", trouble)
    return reading, trouble


async def hand_over(site: Access, handles: Sequence[JobHandle], reading: Reading) -> list[ActionResult]:
    """Give jobs the proxy, and release those that are held for their credential."""
    results = await _give(site, handles, reading)
    snapshot = await site.scheduler.query(handles)
    held = [
        handle.only(job for job, status in shown.items() if result.ok and status.hold is Hold.CREDENTIAL)
        for handle, result, shown in zip(handles, results, snapshot.statuses, strict=True)
    ]
    releases = iter(await site.scheduler.release([handle for handle in held if handle.members]))
    for number, (handle, part) in enumerate(zip(handles, held, strict=True)):
        if part.members and not (released := control.summarise(handle, [next(releases) for _ in part.members])).ok:
            results[number] = released
    return results


class ProxyRenewer:
    """Tends the proxy for all who wait on one connection. ``next_check`` is on the monotonic clock."""

    def __init__(self, site: Access) -> None:
        self._site = site
        self.next_check = -math.inf
        self._retry_at = self._give_again_at = -math.inf
        self._trouble: str | None = None

    def hurry(self) -> None:
        """A job is held for its credential."""
        self._give_again_at = -math.inf
        self.next_check = min(self.next_check, time.monotonic() + self._site.settings.poll_interval)

    async def tend(self, subscriptions: Collection[Subscription]) -> None:
        self.next_check = time.monotonic() + _CHECK_SECONDS
        ours = [each for each in subscriptions if each.tracker.handle.key and each.tracker.open]
        try:
            if ours and self._site.settings.x509_proxy and (path := await proxy_file.path_of(self._site)):
                await self._tend(await proxy_file.read(self._site, path), ours)
        except Exception as error:  # the status query reports an outage, and the next check makes up for this one
            _log.log(logging.DEBUG if isinstance(error, BatchError) else logging.ERROR, "Proxy check", exc_info=True)

    async def _tend(self, reading: Reading, ours: Sequence[Subscription]) -> None:
        shortest = self._site.settings.poll_interval
        if not reading.is_due or time.monotonic() >= self._retry_at:
            reading, self._trouble = await _renewed(self._site, reading, _log)
            if reading.is_due:
                pause = reading.life.total_seconds() * _RETRY_SHARE_OF_LIFE or _CHECK_SECONDS
                self._retry_at = time.monotonic() + max(shortest, min(_LONGEST_RETRY_SECONDS, pause))
        proxy = reading.proxy
        until_retry = self._retry_at - time.monotonic()
        until_due = proxy.renewal_due - reading.now if proxy and not reading.is_due else until_retry
        self.next_check = min(self.next_check, time.monotonic() + max(shortest, until_due))
        for each in ours:
            if self._trouble:
                each.warn(self._trouble)
        if proxy and reading.life:
            is_time = time.monotonic() >= self._give_again_at
            behind = [each for each in ours if is_time or each.credential_until != proxy.expires]
            results = await _give(self._site, [each.tracker.handle for each in behind], reading)
            for each, result in zip(behind, results, strict=True):
                if result.ok:
                    each.credential_until = proxy.expires
                    each.news.set()
                elif each.credential_until and each.tracker.open:  # else it has a proxy of its own, or has ended
                    each.warn(f"Job {result.job_id} was not given the renewed proxy: {result.detail}")
            if is_time:
                self._give_again_at = time.monotonic() + _GIVE_AGAIN_SECONDS


async def _renewed(site: Access, seen: Reading, log: Log, *, is_forced: bool = False) -> tuple[Reading, str | None]:
    if not site.settings.proxy_command:
        is_in_trouble = not seen.life if is_forced else seen.is_due
        return seen, f"{_standing(site, seen)} Renew it, or set proxy_command." if is_in_trouble else None
    if not (seen.is_due or is_forced):
        return seen, None
    try:
        reading = await proxy_file.renew(site, seen)
    except Outage as error:
        return seen, f"PROXY RENEWAL FAILED. {str(error).rstrip('.')}. {_standing(site, seen)}"
    log.info("Renewed the proxy. %s", _standing(site, reading))
    return reading, None


async def _give(site: Access, handles: Sequence[JobHandle], reading: Reading) -> list[ActionResult]:
    expires = reading.proxy.expires if reading.proxy else 0
    return await control.act_on_each(site, handles, lambda live: site.scheduler.give_proxy(live, reading.path, expires))


def _standing(site: Access, reading: Reading) -> str:
    where = f"{reading.path} on {site.transport.host}"
    if reading.proxy is None:
        return f"There is no readable X.509 proxy in {where}."
    return f"The proxy {where} " + (f"expires in {format_duration(reading.life)}." if reading.life else "has expired.")
