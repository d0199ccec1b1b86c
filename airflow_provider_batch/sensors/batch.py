"""Waiting for jobs that someone else submitted."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseSensorOperator, PokeReturnValue
from airflow.sdk.exceptions import AirflowSensorTimeout, AirflowSkipException

from airflow_provider_batch._airflow.defaults import LOCAL_CONN_ID
from airflow_provider_batch._model.errors import InvalidInput, JobError, Outage
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch.links.batch import SiteJobLink

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_provider_batch._model.handle import JobHandle
    from airflow_provider_batch._model.outcome import Outcome
    from airflow_provider_batch._site.site import Site


class BatchJobSensor(BaseSensorOperator):
    """
    Wait for jobs that were submitted elsewhere, and fail unless all succeed. It never cancels or releases a job.

    Returns, for each id, a dict like the operators' XCom ``job``.

    :param job_ids: ids such as ``"227"``, ``"227_3"``, ``"12"`` or ``"12.0"``; handles from ``BatchHook.submit``;
        or other tasks' XCom ``job``
    :param conn_id: the connection to the cluster that has the jobs
    :param exit_codes: from a code or a ``range`` to ``"success"``, ``"skip"``, ``"retry"`` or ``"fail"``
    :param on_lost: ``"retry"`` or ``"wait"``, for a job that the scheduler does not know
    :param deferrable: False waits in the worker. ``mode="reschedule"`` is honoured either way.
    """

    template_fields: Sequence[str] = ("job_ids", "conn_id")
    ui_color = "#d8ecf3"
    operator_extra_links = (SiteJobLink(),)

    def __init__(
        self,
        *,
        job_ids: Any,
        conn_id: str = LOCAL_CONN_ID,
        exit_codes: Mapping[Any, str] | None = None,
        on_lost: str = "retry",
        deferrable: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.job_ids = job_ids
        self.conn_id = conn_id
        self.exit_codes = exit_codes
        self.on_lost = on_lost
        self.deferrable = deferrable
        self._rules = replace(Rules.parse(exit_codes=exit_codes, on_lost=on_lost), watch_only=True)

    def execute(self, context: Context) -> Any:
        from airflow_provider_batch._airflow.connections import run_on_site
        from airflow_provider_batch._airflow.verdicts import without_futile_retries
        from airflow_provider_batch._transport.time_limit import within
        from airflow_provider_batch.triggers.batch import BatchJobTrigger

        seconds = min(self.timeout, self.execution_timeout.total_seconds()) if self.execution_timeout else self.timeout
        with without_futile_retries():
            if self.reschedule:
                return super().execute(context)
            if self.deferrable:
                handles = run_on_site(self.conn_id, self._handles)
                trigger = BatchJobTrigger.for_jobs(self.conn_id, handles, self._rules, time.time() + seconds)
                self.defer(trigger=trigger, method_name="execute_complete", timeout=timedelta(seconds=seconds + 60))
            try:
                outcomes = run_on_site(self.conn_id, lambda site: within(seconds, self._watch(site)))
            except TimeoutError:
                outcomes = None
        return self._finish(context, outcomes)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        from airflow_provider_batch._model.outcome import Outcome
        from airflow_provider_batch._model.stored import decode

        outcomes = None if event.get("timed_out") else [decode(Outcome, each) for each in event["outcomes"]]
        return self._finish(context, outcomes)

    def poke(self, context: Context) -> bool | PokeReturnValue:
        from airflow_provider_batch._airflow.connections import run_on_site
        from airflow_provider_batch._model.status import State
        from airflow_provider_batch._site import control

        async def outcomes_if_ended(site: Site) -> list[Outcome] | None:
            states = {job.state for jobs in await control.statuses(site, await self._handles(site)) for job in jobs}
            is_waiting = any(not state.is_final for state in states)
            return (
                None if is_waiting or (State.LOST in states and self._rules.wait_when_lost) else await self._watch(site)
            )

        try:
            outcomes = run_on_site(self.conn_id, outcomes_if_ended)
        except Outage as outage:
            self.log.warning("The site does not answer: %s", outage)
            return False
        return outcomes is not None and PokeReturnValue(True, self._finish(context, outcomes))

    async def _handles(self, site: Site) -> list[JobHandle]:
        from airflow_provider_batch._site.control import handle_of

        jobs = [self.job_ids] if isinstance(self.job_ids, str | int | Mapping) else list(self.job_ids or ())
        if not jobs:
            raise InvalidInput("job_ids is empty, so there is nothing to wait for.")
        return [handle_of(site, job) for job in jobs]

    async def _watch(self, site: Site) -> list[Outcome]:
        from airflow_provider_batch._jobs.watch import watch_all

        return await watch_all(site, await self._handles(site), self._rules, self.log)

    def _finish(self, context: Context, outcomes: list[Outcome] | None) -> list[dict[str, Any]]:
        from airflow_provider_batch._airflow.task import job_summary
        from airflow_provider_batch._airflow.verdicts import enact

        try:
            if outcomes is None:
                raise AirflowSensorTimeout("The sensor timed out before the jobs had ended. They are left alone.")
            *others, worst = sorted(outcomes, key=lambda outcome: list(Verdict).index(outcome.verdict))
            context["ti"].xcom_push("job", job_summary(worst.status))
            for outcome in others:
                self.log.info("%s", outcome.message)
            enact(worst, self.log)
        except (JobError, AirflowSensorTimeout) as error:
            if self.soft_fail or self.never_fail:
                raise AirflowSkipException(f"Skipped in place of failing: {error}") from None
            raise
        return [job_summary(outcome.status) for outcome in outcomes]
