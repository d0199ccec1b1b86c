"""Cancel, hold, release, edit and a new proxy on one schedd, with one checked result per job."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from airflow_provider_batch._model.dag import dagman_of, is_dag
from airflow_provider_batch._model.errors import AccessDenied, Outage
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.status import ActionResult
from airflow_provider_batch._schedulers.htcondor import ads, constraints, handles, holding, quoting, tags
from airflow_provider_batch._schedulers.htcondor.ads import Ad
from airflow_provider_batch._schedulers.htcondor.bindings import BindingsClient
from airflow_provider_batch._schedulers.htcondor.client import Action, Client
from airflow_provider_batch._schedulers.htcondor.constraints import cluster_of
from airflow_provider_batch._schedulers.htcondor.handles import AdIndex
from airflow_provider_batch._schedulers.htcondor.settings import HTCondorSettings

_MOST_IDS = 20_000  # in one command line
_ATTRIBUTES = (*ads.IDENTITY, *ads.FACTORY, "HoldReasonCode", tags.SITES)
_UNMADE = "its cluster has not put it in the queue yet"
_GONE = "it is not in the queue"
_FINISHED = "it has finished"

# Why an action failed on a job, judged by the job's ad afterwards; None if it did not.
Judge = Callable[[Ad], "str | None"]

_PATH, _SUBMITTED_PATH, _EXPIRATION = "x509userproxy", "SUBMIT_x509userproxy", "x509UserProxyExpiration"
_MOST_PROXY_IDS = 5000  # in one command line


class Control:
    def __init__(self, client: Client, schedd: str | None, chosen: Sequence[JobHandle]) -> None:
        self._client, self._schedd, self._handles = client, schedd, chosen
        self._jobs = [(handle, member) for handle in chosen for member in handle.members]
        self._ids = list(dict.fromkeys(member for _, member in self._jobs))

    async def cancel(self, reason: str) -> list[ActionResult]:
        ids = self._ids
        if any(map(handles.may_be_factory, self._handles)):
            ids = self._with_whole_factories(await self._look())
        said = await self._act(Action.REMOVE, ids, reason)
        return await self._checked(said, lambda ad: None if ads.is_finished(ad) else "", unmade=_UNMADE, gone=None)

    async def hold(self, reason: str) -> list[ActionResult]:
        def judge(ad: Ad) -> str | None:
            return _FINISHED if ads.is_finished(ad) else None if ad["JobStatus"] == ads.HELD else ""

        return await self._checked(await self._act(Action.HOLD, self._ids, reason), judge, unmade=_UNMADE, gone=_GONE)

    async def release(self) -> list[ActionResult]:
        def judge(ad: Ad) -> str | None:
            is_held = ad["JobStatus"] == ads.HELD and ad.get("HoldReasonCode") != ads.SPOOLING
            return _FINISHED if ads.is_finished(ad) else "" if is_held else None

        await self._release_factories()
        if any(handles.COUNTS_HOLDS in handle.native for handle in self._handles):
            await self._edit(list(await self._held_by_us()), holding.UNCOUNTED)
        # HTCondor 25 takes a hold for a crash of DAGMan, and would keep it idle for five minutes.
        dagmen = [member for handle, member in self._jobs if is_dag(handle) and member == dagman_of(handle)]
        await self._edit(dagmen, {"JobCoolDownExpiration": "0"})
        said = await self._act(Action.RELEASE, self._ids, "")
        if said is not None and any(handles.FACTORY in handle.native for handle in self._handles):
            # The factory may have made its first jobs only since.
            queue = await self._look()
            found = [(member, queue.job(handle, member)) for handle, member in self._jobs]
            await self._act(Action.RELEASE, [member for member, ad in found if ad and judge(ad) == ""], "")
        results = await self._checked(said, judge, unmade=None, gone=_GONE)
        # A factory's release takes several calls, and its first jobs may have run to their end before the last.
        return [
            ActionResult(member, True)
            if handles.FACTORY in handle.native and each.detail in (_FINISHED, _GONE)
            else each
            for (handle, member), each in zip(self._jobs, results, strict=True)
        ]

    async def hand_over(self) -> None:
        held = await self._held_by_us()
        theirs = [job for job, ad in held.items() if ad.get(tags.USER_HOLD)]
        await self._edit(theirs, holding.UNCOUNTED)  # first, since a new code counts as a hold
        refusals = await self._edit(theirs, holding.AS_USERS)
        if rest := held.keys() - set(theirs):
            others = [handle.only(job for job in handle.members if job in rest) for handle in self._handles]
            results = await Control(self._client, self._schedd, others).release()
            refusals |= {result.job_id: result.detail for result in results if not result.ok}
        for job, said in refusals.items():
            raise Outage(f"Could not lift the hold of submission from HTCondor job {job}: {said}")

    async def _held_by_us(self) -> dict[str, Ad]:
        queue = await self._look("HoldReason", tags.USER_HOLD, factories=False)
        return {job: ad for handle, job in self._jobs if (ad := queue.job(handle, job)) and holding.is_ours(ad)}

    async def edit(self, expressions: Mapping[str, str]) -> list[ActionResult]:
        def judge(ad: Ad) -> str | None:
            if ads.native_status(ad) not in (ads.IDLE, ads.HELD):
                return _FINISHED if ads.is_finished(ad) else "it is running"
            if tags.SITES not in ad and expressions.keys() & {tags.SITES, tags.EXCLUDED_SITES}:
                return "it was submitted by other means, so its sites cannot be changed"
            return None

        # One unknown id spoils the whole edit on some versions, and counts as edited on others.
        results = self._judged(await self._look(), "", judge, unmade=_UNMADE, gone=_GONE)
        ids = [result.job_id for result in results if result.ok]
        if not ids or not expressions:
            return results
        refused = await self._edit(ids, expressions)

        def is_edited(ad: Ad) -> str | None:
            values = {name: ad.get(name) for name in expressions}
            now = {name: quoting.literal(each) if isinstance(each, str) else str(each) for name, each in values.items()}
            return None if now == expressions else refused.get(ads.job_id(ad), "the schedd did not take the change")

        checked = self._judged(await self._look(*expressions), "", is_edited, unmade=_UNMADE, gone=_GONE)
        return [after if before.ok else before for before, after in zip(results, checked, strict=True)]

    async def give_proxy(self, path: str, expires: int) -> list[ActionResult]:
        """Only to jobs that were submitted with this file, so that no job ever changes its identity."""

        async def look() -> dict[str, Ad | None]:
            queue = await self._look(*ads.SPOOL, _PATH, _SUBMITTED_PATH, _EXPIRATION, factories=False)
            return {member: queue.job(handle, member) for handle, member in self._jobs}

        # A job with no ad has ended since, or is yet to be made by its factory. Neither has a copy.
        before = {job: ad for job, ad in (await look()).items() if ad and ad.get("HoldReasonCode") != ads.SPOOLING}
        of_dags = {member for handle, member in self._jobs if is_dag(handle)}
        # DAGMan itself needs none, and a node may name its own.
        before = {job: ad for job, ad in before.items() if job not in of_dags or not _not_ours(ad, path)}
        faults = {job: _not_ours(ad, path) for job, ad in before.items()}
        behind = {job: ad for job, ad in before.items() if not faults[job] and ad.get(_EXPIRATION, 0) < expires}
        # An unspooled job reads the file itself, but the schedd judges it by the expiry in its ad.
        unspooled = [job for job, ad in behind.items() if not ads.is_spooled(ad)]
        said = None
        for chunk in _chunks(unspooled, _MOST_PROXY_IDS):
            said = await self._client.edit(self._schedd, chunk, {_EXPIRATION: str(expires)}) or said
        for job in behind.keys() - set(unspooled):
            faults[job] = await self._send_proxy(job, path)
        after = await look() if behind else {}
        for job, old in behind.items():
            # Delegation may shorten the life of a spooled copy.
            least = old.get(_EXPIRATION, 0) + 1 if ads.is_spooled(old) else expires
            if (ad := after[job]) is None or ads.is_finished(ad):
                faults[job] = None
            elif not faults[job] and ad.get(_EXPIRATION, 0) < least:
                faults[job] = f"the schedd did not take the new expiry. {said or ''}".strip()
        return [ActionResult(job, not faults.get(job), faults.get(job) or "") for _, job in self._jobs]

    async def _send_proxy(self, job: str, path: str) -> str | None:
        if not isinstance(self._client, BindingsClient):
            return "it is spooled, and only client=bindings can send it a proxy"
        try:
            await self._client.refresh_proxy(self._schedd, job, path)
        except AccessDenied:
            raise
        except Outage as error:
            return str(error)
        return None

    async def _edit(self, ids: Sequence[str], expressions: Mapping[str, str]) -> dict[str, str]:
        """What the schedd said of each job that it would not edit. One refusal can undo the rest, hence the halving."""
        said = "" if len(ids) > _MOST_IDS else await self._client.edit(self._schedd, ids, expressions) if ids else None
        if said is None or len(ids) == 1:
            return {} if said is None else {ids[0]: said}
        middle = len(ids) // 2
        return await self._edit(ids[:middle], expressions) | await self._edit(ids[middle:], expressions)

    async def _release_factories(self) -> None:
        gated = [handle for handle in self._handles if handle.key and handles.FACTORY in handle.native]
        clusters = [str(cluster) for cluster in sorted(constraints.clusters_of(gated))]
        if refused := await self._edit(clusters, {tags.RELEASED: "true"}):
            queue = await self._look()
            for handle, member in self._jobs:
                if (said := refused.get(str(cluster_of(member)))) and queue.job(handle, member):
                    raise Outage(f"Could not release HTCondor cluster {cluster_of(member)}: {said}")

    def _with_whole_factories(self, queue: AdIndex) -> list[str]:
        """Removing a factory's jobs only makes room for more, so one with nothing else left is removed itself."""
        chosen = set(self._ids)
        whole = set()
        for cluster, handle in {cluster_of(member): handle for handle, member in self._jobs}.items():
            members = list(queue.members(JobHandle(handle.scheduler, str(cluster))))
            spared = (member for member in members if member not in chosen)
            if any(queue.factory(handle, member) for member in members) and not any(
                queue.factory(handle, member) or not ads.is_finished(queue.job(handle, member) or {})
                for member in spared
            ):
                whole.add(cluster)
        return [*map(str, whole), *(each for each in self._ids if cluster_of(each) not in whole)]

    async def _act(self, action: Action, ids: Sequence[str], reason: str) -> str | None:
        # The schedd drops a reason that has a quote or a line break.
        reason = " ".join(reason.replace('"', "'").replace("\\", "/").replace("$$(", "$ $(").split())
        answers = [await self._client.act(self._schedd, action, each, reason) for each in _chunks(ids, _MOST_IDS)]
        return next((said for said in answers if said is not None), None)

    async def _look(self, *more: str, factories: bool = True) -> AdIndex:
        constraint = constraints.for_handles(self._handles)
        attributes = list(dict.fromkeys((*_ATTRIBUTES, *more)))
        factories = factories and any(map(handles.may_be_factory, self._handles))
        return AdIndex((await self._client.query(self._schedd, constraint, attributes, factories=factories)).ads)

    async def _checked(
        self, said: str | None, judge: Judge, *, unmade: str | None, gone: str | None
    ) -> list[ActionResult]:
        """The schedd counts "already done" and "not allowed" alike as failures, so the queue has the last word."""
        if said is None:
            return [ActionResult(member, True) for _, member in self._jobs]
        return self._judged(await self._look(), said, judge, unmade=unmade, gone=gone)

    def _judged(
        self, queue: AdIndex, said: str, judge: Judge, *, unmade: str | None, gone: str | None
    ) -> list[ActionResult]:
        about = {word.rstrip(".:"): line for line in said.splitlines() for word in line.split() if word[0].isdigit()}
        results = []
        for handle, member in self._jobs:
            ad = queue.job(handle, member)
            fault = judge(ad) if ad else unmade if queue.factory(handle, member) else gone
            if fault in (_GONE, _FINISHED) and is_dag(handle) and member != dagman_of(handle):
                fault = None  # nodes end all the time
            detail = "" if fault is None else fault or about.get(member) or f"the schedd refused: {said[:200]}"
            results.append(ActionResult(member, fault is None, detail))
        return results


def _chunks(ids: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (ids[start : start + size] for start in range(0, len(ids), size))


def with_proxy(settings: HTCondorSettings, path: str | None) -> HTCondorSettings:
    """The proxy as one of the connection's default options, so that a job which names its own keeps that."""
    if path is None:
        return settings
    options = {_PATH: quoting.text(path, "x509_proxy"), **settings.defaults.options}
    return settings.model_copy(update={"defaults": settings.defaults.model_copy(update={"options": options})})


def _not_ours(ad: Ad, path: str) -> str | None:
    own = ad.get(_SUBMITTED_PATH, ad.get(_PATH))
    if own == path:
        return None
    return f"it was submitted with another proxy, {own}" if own else "it was submitted without a proxy"
