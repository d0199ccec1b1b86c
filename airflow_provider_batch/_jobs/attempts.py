"""One try of a task that runs one job: its start, its chain of links, its finish and its stop."""

from __future__ import annotations

import contextlib
import posixpath
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from airflow_provider_batch._jobs import chains, reuse
from airflow_provider_batch._jobs.delivery import hand_over, outputs_of
from airflow_provider_batch._jobs.finish import bad_result
from airflow_provider_batch._jobs.ledger import AttemptLedger, StateStore
from airflow_provider_batch._jobs.previous_try import (
    attempt_after,
    is_adoptable,
    is_retry_of,
    resumption_after,
    review,
    see_gone,
)
from airflow_provider_batch._jobs.refusals import TryLater, counting_refusals
from airflow_provider_batch._jobs.stop import (
    Keys,
    StopReason,
    see_unrecorded_gone,
    stop_by_key,
    stop_task_job,
)
from airflow_provider_batch._jobs.submit import Order, cancel_copies, release, submit
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.attempt import Attempt, Try
from airflow_provider_batch._model.checkpoint import Link
from airflow_provider_batch._model.errors import (
    BadResult,
    BatchError,
    InvalidInput,
    MissingCommand,
    Outage,
    SubmitRefused,
)
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import new_key
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.products import Delivery, Output
from airflow_provider_batch._model.result import check_fits_xcom
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.secrets import NO_SECRETS, Secrets
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._site import control
from airflow_provider_batch._site.log import Log, WarnOnce, unless_damaged
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import checkpoints
from airflow_provider_batch._staging.job_files import new_directory, secrets_file
from airflow_provider_batch._staging.publishing import check_publishable
from airflow_provider_batch._staging.python.environments import with_environment
from airflow_provider_batch._staging.references import pinned
from airflow_provider_batch._staging.reuse_entries import Entry, Source
from airflow_provider_batch._transport import files


def first_attempt(settings: Settings, spec: JobSpec, this: Try) -> Attempt:
    key = new_key(settings.deployment, this.owner, this.number)
    return Attempt(settings.conn_id, key, fingerprint=spec.fingerprint(), begun_at=time.time(), **this.marks)


class JobRun:
    """
    One try of a task that runs one job.

    :param settings_of: looks up another connection, for a task whose ``conn_id`` changed between tries
    :param secrets: what outcomes and copied output must not repeat
    :param is_resumed: the try has been in a worker before
    """

    def __init__(
        self,
        site: Site,
        spec: JobSpec,
        this: Try,
        store: StateStore,
        log: Log,
        settings_of: Callable[[str], Awaitable[Settings]],
        secrets: Secrets = NO_SECRETS,
        *,
        is_resumed: bool = False,
    ) -> None:
        self._site, self._spec, self._this, self._store, self._log = site, spec, this, store, log
        self._settings_of, self._secrets, self._is_resumed = settings_of, secrets, is_resumed
        self._submit_log = WarnOnce(log)
        self._ledger: AttemptLedger | None = None
        self._previous: Attempt | None = None
        self._pinned: JobSpec | None = None

    @property
    def attempt(self) -> Attempt | None:
        return self._ledger.attempt if self._ledger else None

    @property
    def destinations(self) -> dict[str, str]:
        return self._spec.destinations

    @property
    def key_in_queue(self) -> str | None:
        """The key of whatever jobs of this task may be queued, those of the try before included."""
        attempt = self.attempt or self._previous
        return attempt.key if attempt and (attempt.handle or attempt.may_have_copies) else None

    async def has_job(self) -> bool:
        """Whether ``start`` would return a recorded job, and not submit one."""
        return (await self._take_up()).attempt.handle is not None

    async def reuse(self) -> tuple[Entry, Delivery] | None:
        """What an earlier run has made of the same work, if this try has no job yet. Raises ``TryLater`` too."""
        site, this, ledger = self._site, self._this, await self._take_up()
        if ledger.attempt.handle or ledger.attempt.chain.links:
            return None
        attempt = ledger.attempt
        async with counting_refusals(site, ledger):
            work = await reuse.work_of(site, await self._checked_spec())
            [entry] = await reuse.decide(site, work, this.owner, self._secrets, self._log, is_anew=attempt.is_anew)
            if attempt.work not in (None, *work.keys):  # it may hold the inputs as they were before a wait
                await files.remove(site.transport, await new_directory(site, this.owner, attempt.key))
        ledger.attempt = replace(ledger.attempt, work=work.keys[0], is_anew=False)
        if entry is None:
            return None
        await cancel_copies(site, ledger.attempt.key, ledger)
        delivery = await self._hand_over(entry.value)
        await ledger.save(is_reused=True, is_delivered=True)
        return entry, delivery

    async def _checked_spec(self) -> JobSpec:
        if self._pinned is None:
            await check_publishable(self._site, self._spec.publish)
            self._pinned, _ = await pinned(self._site, self._spec, None, self._settings_of)
        return self._pinned

    async def start(self) -> JobHandle:
        """Return this try's released job, adopted or new. Raises ``TryLater`` when there is none yet."""
        try:
            ledger = await self._take_up()
            is_fresh = ledger.attempt.handle is None
            handle = ledger.attempt.handle or await submit(
                self._site, await self._order(ledger), ledger, self._submit_log
            )
            assert handle is not None  # nobody else writes a task's entry
            if not ledger.attempt.released:
                await self._release(handle, ledger, is_fresh=is_fresh)
        except Outage as outage:
            raise TryLater.after(outage) from None
        return handle

    async def _order(self, ledger: AttemptLedger) -> Order:
        async with counting_refusals(self._site, ledger):
            spec = await with_environment(self._site, await self._checked_spec(), self._log)
            links = [await self._link_to_submit(ledger)] if spec.checkpoint else []
        attempt = ledger.attempt
        order = Order(spec.with_resources(attempt.raised), self._this.owner, attempt.key, attempt.directory)
        files = {job_directory.SECRETS: secrets_file(self._secrets)} if self._secrets else {}
        return replace(order, avoid_nodes=attempt.avoid_nodes, resumption=attempt.resumption, files=files, links=links)

    async def _link_to_submit(self, ledger: AttemptLedger) -> Link:
        site, spec, attempt = self._site, await self._checked_spec(), ledger.attempt
        [work] = (await reuse.work_of(site, spec)).keys
        if attempt.chain.links and attempt.work != work:  # what the chain makes is not the work of either key
            attempt = replace(attempt, work=None)
        if spec.checkpointing and not spec.checkpointing.directory:
            directory = await checkpoints.directory_for(site, self._this.owner, work, attempt.checkpoints, self._log)
            is_restart = attempt.chain.links and not str(attempt.checkpoints).endswith(posixpath.basename(directory))
            chain = attempt.chain.restarted() if is_restart else attempt.chain
            attempt = replace(attempt, checkpoints=directory, chain=chain)
        ledger.attempt = attempt
        return await chains.link_for(site, spec, attempt.checkpoints, attempt.chain)

    async def continues(self, outcome: Outcome) -> Outcome | None:
        """After ``finish``: the outcome of the whole chain, or None if ``start`` is to submit its next link."""
        site, spec, ledger = self._site, self._spec, await self._take_up()
        ended, chain = ledger.attempt, ledger.attempt.chain
        if outcome.verdict is Verdict.CONTINUE:
            sequel = await self._sequel(ended, outcome)
            if sequel.chain:
                await see_gone(site, replace(ended, may_have_copies=True), self._log)  # a requeue may come late
                fresh = attempt_after(
                    ended,
                    first_attempt(site.settings, spec, self._this),
                    spec,
                    site.settings,
                    self._log,
                    is_retry=False,
                )
                kept = {name: getattr(ended, name) for name in ("raised", "avoid_nodes", "work", "checkpoints")}
                await self._store.save(following := replace(fresh, chain=sequel.chain, **kept))
                self._ledger, self._pinned = AttemptLedger(site, following, self._store), None
                self._log.info("%s", self._secrets.hide(sequel.words))
                return None
            outcome = replace(outcome, verdict=sequel.verdict, message=f"{sequel.words} {outcome.message}")
            await ledger.save(outcome=outcome)
        return replace(outcome, status=replace(outcome.status, usage=chain.usage.plus(outcome.status.usage)))

    async def _sequel(self, ended: Attempt, outcome: Outcome) -> chains.Sequel:
        asked = self._spec.checkpointing
        if not (asked and (asked.directory or ended.checkpoints)):
            return chains.Sequel(Verdict.RETRY, words="It is not continued, since the task's checkpoint was edited.")
        link = await chains.link_for(self._site, self._spec, ended.checkpoints, ended.chain)
        [sequel] = await chains.sequels(self._site, self._spec, [(outcome.status, link, ended.chain)])
        return sequel

    async def _release(self, handle: JobHandle, ledger: AttemptLedger, *, is_fresh: bool) -> None:
        try:
            await release(self._site, handle, ledger, self._log, is_fresh=is_fresh)
        except SubmitRefused:
            await ledger.save(is_stopped=True)
            raise

    async def finish(self, outcome: Outcome, *, for_xcom: bool = True) -> tuple[Outcome, Delivery]:
        """Record the outcome of the job that ``start`` returned, and fetch its result. Raises ``TryLater`` too."""
        ledger = await self._take_up()
        handle, delivery = ledger.attempt.handle, Delivery()
        await ledger.save(outcome=outcome)
        await cancel_copies(self._site, ledger.attempt.key, ledger, keep=handle)
        if handle and outcome.verdict is Verdict.SUCCESS:
            try:
                outputs = await outputs_of(self._site, self._spec, self._this.owner, handle, outcome, self._log)
                check_fits_xcom([each.result for each in outputs if for_xcom], handle.directory)
                await self._remember(ledger.attempt.work, outputs, outcome)
                delivery = await self._hand_over(outputs)
                if self._spec.reuse or self._spec.checkpoint:
                    await ledger.save(is_delivered=True)
            except Outage as outage:
                raise TryLater.after(outage) from None
            except BadResult as error:
                outcome = bad_result(outcome, error).without(self._secrets)
                await ledger.save(outcome=outcome)
        return outcome, delivery

    async def _remember(self, work: str | None, outputs: Sequence[Output], outcome: Outcome) -> None:
        if work and outputs:
            directory = outputs[0].directory.removesuffix(f"/{outputs[0].index}")
            entry = Entry(work, directory, tuple(outputs), Source(self._this.owner, outcome.status.job_id))
            await reuse.remember(self._site, self._spec, None, [entry], self._secrets, self._log)

    async def _hand_over(self, outputs: Sequence[Output]) -> Delivery:
        await hand_over(self._site, self._spec.destinations, self._spec.publish, self._this.owner, outputs, self._log)
        return Delivery.of(outputs, is_array=bool(outputs[0].index))

    async def stop(self, why: StopReason) -> JobHandle | None:
        """Cancel the task's job, if it has one, and return it. A failure is left to the next try, or to ``reap``."""
        attempt = self.attempt or self._previous
        with contextlib.suppress(Exception):  # after a clear, Airflow no longer answers this try
            attempt = attempt or await self._store.load()
        if attempt is None or attempt.outcome or not (attempt.handle or attempt.may_have_copies):
            return None
        try:
            if attempt.handle:
                await stop_task_job(self._site, attempt.handle, why, self._log)
            await stop_by_key(self._site, Keys([attempt.key] * attempt.may_have_copies), StopReason.HELD_COPY)
        except BatchError as error:
            self._log.warning("Could not cancel the job. The next try will, or `airflow batch reap`. %s", error)
        with contextlib.suppress(Exception):
            await self._store.save(replace(attempt, is_stopped=True))
        return attempt.handle

    async def _take_up(self) -> AttemptLedger:
        if self._ledger is None:
            this, is_damaged = self._this, True
            with unless_damaged(self._log):
                self._previous, is_damaged = await self._store.load(), False
            previous, attempt = self._previous, first_attempt(self._site.settings, self._spec, this)
            if previous is None:
                last_try = this.number if self._is_resumed else this.number - 1
                await see_unrecorded_gone(self._site, this.owner, last_try, self._log, had_entry=is_damaged)
            elif previous.try_number == attempt.try_number and not this.follows_a_clear_of(previous):
                attempt = previous
            else:
                attempt = await self._after(previous, attempt)
            self._ledger = AttemptLedger(self._site, attempt, self._store)
        return self._ledger

    async def _after(self, previous: Attempt, fresh: Attempt) -> Attempt:
        if is_retry := await is_retry_of(self._site, previous, self._this, self._spec):
            previous = await review(self._site, previous, self._spec, self._log, self._secrets)
            if previous.handle and is_adoptable(previous):
                self._log.info("Adopting job %s from try %d", control.name_of(previous.handle), previous.try_number)
                await self._store.save(adopted := replace(previous, **self._this.marks))
                return adopted
            await see_gone(self._site, previous, self._log)
        else:
            try:
                async with Site(await self._settings_of(previous.conn_id)) as site:
                    await see_gone(site, previous, self._log)
            except MissingCommand:
                raise
            except InvalidInput as error:  # or no clear could ever run this task again
                self._log.warning("The job of an earlier try is out of reach, and may still be running. %s", error)
        is_anew = self._spec.reuse and (
            previous.is_anew or (previous.is_delivered and self._this.follows_a_clear_of(previous))
        )
        fresh = replace(fresh, resumption=await resumption_after(self._site, previous), is_anew=is_anew)
        fresh = await self._with_checkpoint_of(previous, fresh, is_retry=is_retry)
        return attempt_after(previous, fresh, self._spec, self._site.settings, self._log, is_retry=is_retry)

    async def _with_checkpoint_of(self, previous: Attempt, fresh: Attempt, *, is_retry: bool) -> Attempt:
        if previous.checkpoints is None or previous.conn_id != fresh.conn_id:
            return fresh
        if previous.is_delivered:
            self._log.info(
                "The task had succeeded, so it does not go on from its checkpoint in %s", previous.checkpoints
            )
            return fresh
        ended = [previous.outcome.status] if previous.outcome else []
        if previous.handle and not ended:  # it may have sent a checkpoint back, or been lost, with nobody watching
            with contextlib.suppress(InvalidInput):  # it is out of reach, which was told
                self._site.check_type(previous.handle)
                [ended] = await control.statuses(self._site, [previous.handle])
        await checkpoints.survey(self._site, [(status, Link(previous.checkpoints)) for status in ended])
        if is_retry and previous.handle is None:  # the try ended between two links
            fresh = replace(fresh, chain=previous.chain, work=previous.work)
        return replace(fresh, checkpoints=previous.checkpoints)
