"""The life cycle that all our operators share: deferring, resuming, timing out and being killed."""

from __future__ import annotations

import json
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowTaskTimeout

from airflow_provider_batch._airflow.defaults import LOCAL_CONN_ID
from airflow_provider_batch._model.errors import InvalidInput, JobCancelled
from airflow_provider_batch.links.batch import BatchJobLink, SiteJobLink

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Collection, Sequence

    import jinja2
    from airflow.sdk import BaseOperatorLink, Context

    from airflow_provider_batch._airflow.background import Background
    from airflow_provider_batch._airflow.steps.base import Step, Wait
    from airflow_provider_batch._jobs.stop import StopReason
    from airflow_provider_batch._model.settings import Settings
    from airflow_provider_batch._site.site import Site
    from airflow_provider_batch.hooks.batch import BatchHook
    from airflow_provider_batch.triggers._base import BaseBatchTrigger

# The trigger enforces the deadline. This much later Airflow does, in case no triggerer runs.
_BACKSTOP = timedelta(seconds=60)
_ENTRY, _TRY = "batch_entry", "batch_try"
_STOPPED = "The task was stopped, so its jobs were cancelled"


class BaseBatchOperator(BaseOperator):
    """Everything that only a running task needs is imported late, to keep DAG files quick to parse."""

    template_fields: Sequence[str] = ("conn_id",)
    template_ext: Sequence[str] = ()
    ui_color = "#d8ecf3"
    operator_extra_links: Collection[BaseOperatorLink] = (BatchJobLink(), SiteJobLink())
    default_conn_id: ClassVar[str] = LOCAL_CONN_ID
    conn_types: ClassVar[tuple[str, ...] | None] = None

    def __init__(self, *, conn_id: str | None = None, deferrable: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conn_id = self.default_conn_id if conn_id is None else conn_id
        self.deferrable = deferrable
        self._background: Background[Any] | None = None
        self._is_killed = False
        self._settings: Settings | None = None
        self._entry: dict[str, Any] | None = None
        self._is_conn_id_given = conn_id is not None

    @property
    def hook(self) -> BatchHook:
        from airflow_provider_batch.hooks.batch import BatchHook

        return BatchHook(self.conn_id)

    def _step(self, site: Site, context: Context, event: dict[str, Any]) -> Step:
        raise NotImplementedError

    def render_template(
        self,
        content: Any,
        context: Context,
        jinja_env: jinja2.Environment | None = None,
        seen_oids: set[int] | None = None,
    ) -> Any:
        """Jinja would change plain strings too: it drops a final newline, and takes ``${#a[@]}`` for a comment."""
        if isinstance(content, str):
            if "{{" not in content and "{%" not in content:
                return content
            if "${#" in content:
                jinja_env = (jinja_env or self.get_template_env()).overlay(comment_start_string="\0")
        return super().render_template(content, context, jinja_env, seen_oids)

    def execute(self, context: Context) -> Any:
        return self._advance(context, {"deadline": self._deadline_from(time.time())}, is_first=True)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        if event.get("timed_out"):
            self._stop_for_time_out(context)
            raise AirflowTaskTimeout(f"The task ran longer than its execution_timeout of {self.execution_timeout}")
        return self._advance(context, event, is_first=False)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        from airflow_provider_batch._airflow import ownership

        told, ti = dict(next_kwargs or {}), context["ti"]
        # A subclass's execute_complete knows of no such arguments.
        entry, deferred_by = told.pop(_ENTRY, "null"), told.pop(_TRY, ti.try_number)
        # When a task is cleared after it has resumed, Airflow resumes its next try with the same event.
        if deferred_by != ti.try_number or (next_method == "__fail__" and ownership.is_of_an_earlier_try(ti)):
            return self.execute(context)
        self._entry = json.loads(entry)
        if next_method == "__fail__":  # the trigger raised or timed out, and Airflow called no on_kill
            if told.get("error") != "Trigger timeout":
                traceback = "".join(told.get("traceback") or ()).strip()
                self.log.info("%s", traceback)
                deadline = self._deadline_from(ti.start_date.timestamp())
                failure = traceback.rpartition("\n")[2] or str(told.get("error"))
                return self._advance(context, {"deadline": deadline, "trigger_failure": failure}, is_first=False)
            self._stop_for_time_out(context)
        return super().resume_execution(next_method, told, context)

    def _deadline_from(self, began: float) -> float | None:
        return began + self.execution_timeout.total_seconds() if self.execution_timeout else None

    def _stop_for_time_out(self, context: Context) -> None:
        from airflow_provider_batch._jobs.stop import StopReason

        self._in_background(context, {}, lambda step: step.stop_despite_kill(StopReason.TIMED_OUT))

    def on_kill(self) -> None:
        self._is_killed = True
        if self._background:
            self._background.interrupt()

    def _advance(self, context: Context, event: dict[str, Any], *, is_first: bool) -> Any:
        from airflow_provider_batch._airflow import ownership
        from airflow_provider_batch._airflow.steps.base import Wait

        if is_first and self.deferrable:
            ownership.claim(context["ti"])
        try:
            answer = self._in_background(context, event, self._advance_unless_killed)
        finally:
            self._narrow_links(is_first=is_first)
        if isinstance(answer, Wait):
            deadline = event["deadline"]
            timeout = timedelta(seconds=max(0, deadline - time.time())) + _BACKSTOP if deadline else None
            kwargs = {_TRY: context["ti"].try_number, _ENTRY: json.dumps(answer.entry)}
            trigger = _trigger_for(answer, self.conn_id, deadline)
            self.defer(trigger=trigger, method_name="execute_complete", kwargs=kwargs, timeout=timeout)
        return answer

    def _narrow_links(self, *, is_first: bool) -> None:
        """After each step Airflow stores every link anew, with a call to its API."""
        needless = [BatchJobLink] * (not is_first) + [SiteJobLink] * bool(self._settings and not self._settings.job_url)
        self.operator_extra_links = tuple(each for each in self.operator_extra_links if type(each) not in needless)

    async def _advance_unless_killed(self, step: Step) -> Any:
        if self._is_killed:  # Airflow's SIGTERM handler calls on_kill, and then lets the task carry on
            await step.stop_despite_kill(self._why_stopped())
            raise JobCancelled(_STOPPED)
        return await step.advance_or_stop(self._why_stopped)

    def _why_stopped(self) -> StopReason:
        """Our deadline cannot tell: Airflow's timer starts before ``execute`` does, and anew on each step."""
        from airflow_provider_batch._jobs.stop import StopReason

        is_late = self._background and isinstance(self._background.interrupted_by, AirflowTaskTimeout)
        return StopReason.TIMED_OUT if is_late else StopReason.STOPPED

    def _in_background(self, context: Context, event: dict[str, Any], work: Callable[[Step], Awaitable[Any]]) -> Any:
        import asyncio

        from airflow_provider_batch._airflow.background import Background
        from airflow_provider_batch._airflow.connections import load_settings, site_for
        from airflow_provider_batch._airflow.verdicts import without_futile_retries

        async def run() -> Any:
            async with site_for(settings) as site:
                return await work(self._step(site, context, event | ({"entry": self._entry} if self._entry else {})))

        with without_futile_retries():
            settings = self._settings = load_settings(self.conn_id)
            if self.conn_types and settings.conn_type not in self.conn_types:
                raise InvalidInput(
                    f"{type(self).__name__} needs a connection of type {' or '.join(self.conn_types)}, "
                    f"and {self.conn_id!r} has type {settings.conn_type}."
                )
            self._background = Background(run())
            try:
                return self._background.result()
            except asyncio.CancelledError:
                raise JobCancelled(_STOPPED) from None
            finally:
                self._background = None


def _trigger_for(wait: Wait, conn_id: str, deadline: float | None) -> BaseBatchTrigger:
    from airflow_provider_batch._airflow.steps.base import JobWait, Pause, TreeWait
    from airflow_provider_batch.triggers.batch import BatchJobTrigger, BatchPauseTrigger

    if isinstance(wait, JobWait):
        return BatchJobTrigger.for_jobs(conn_id, [wait.handle], wait.rules, deadline, mask_file=wait.mask_file)
    if isinstance(wait, Pause) and wait.tree is None:
        return BatchPauseTrigger.lasting(conn_id, wait.seconds, wait.key, deadline, build=wait.build)
    from airflow_provider_batch.triggers.tree import BatchTreeTrigger

    tree = wait.tree if isinstance(wait, Pause) else wait
    assert isinstance(tree, TreeWait)
    driving = BatchTreeTrigger.driving(conn_id, tree.directory, tree.this, tree.node_id, deadline)
    if isinstance(wait, Pause):
        return BatchPauseTrigger.lasting(conn_id, wait.seconds, None, deadline, tree=driving.work, build=wait.build)
    return driving
