"""The arguments that every job takes."""

from __future__ import annotations

import os
import re
import socket
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from airflow_provider_batch._airflow import compat
from airflow_provider_batch._airflow.defaults import LOCAL_CONN_ID
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.options import check_options
from airflow_provider_batch._model.references import MARKER
from airflow_provider_batch._model.resources import RESOURCE_NAMES, Resources
from airflow_provider_batch._model.rules import DEFAULT_HELD_TIMEOUT, Rules
from airflow_provider_batch.operators._base import BaseBatchOperator

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    import jinja2
    from airflow.sdk import Context

    from airflow_provider_batch._airflow.steps.base import Step
    from airflow_provider_batch._model.spec import JobSpec
    from airflow_provider_batch._site.site import Site

_TEMPLATED = (
    "env",
    "setup",
    "cwd",
    "options",
    "container",
    "inputs",
    "outputs",
    "produces",
    "publish",
    "checkpoint",
    *RESOURCE_NAMES,
)
_AS_TEXT = f"{MARKER!r}: "
_OUTPUT_IN_F_STRING = re.compile(
    r"\{\{ task_instance.xcom_pull\(task_ids='([^']+)', dag_id='[^']+', key='([^']+)'\) }}"
)
_FOR_CLUSTERS = ("partition", "account", "sites", "exclude_sites", "nodes", "gpus", "options")
_UNTEMPLATED = ("exit_codes", "held_timeout", "queue_timeout", "on_lost", "escalate", "reuse")


class BaseJobOperator(BaseBatchOperator):
    """
    The arguments of every job. Each operator and decorator takes these, beside its own and those of any Airflow task.

    A resource that is left unset gets the connection's default, or else the site's.

    :param conn_id: the connection to the cluster; ``batch_local`` runs the job on this machine
    :param env: variables for the job. The worker's own never reach it.
    :param setup: shell lines to run first, such as ``module load gcc``
    :param cwd: where the job runs; by default its own directory, or that of the user's file
    :param options: native sbatch flags or submit commands, which may be given by connection type, as in
        ``{"slurm": {"qos": "long"}}``
    :param container: the image to run in: an address such as ``docker://python:3.12``, or a path on the cluster
    :param inputs: ``{path on the worker: path in the job's directory}``, copied in before the job is submitted.
        Files, directories and globs; both sides are templated, and relative paths on the worker are beside the DAG.
    :param outputs: written like ``inputs``, and copied out when the job has succeeded
    :param produces: what the job makes, relative to where it runs: a path or a glob, or a list or a dict of them.
        The task returns references to these, which later jobs take in place of paths.
    :param publish: a directory on the cluster, to which the products are copied when the job has succeeded
    :param reuse: submit nothing if an earlier run has done the same work, and its products are unchanged
    :param checkpoint: go on in a new job when this one stops at its walltime or is preempted. True, or a dict with any
        of ``signal``, ``before``, ``exit_code``, ``max_continuations`` and ``directory``.
    :param cpus: how many CPUs; with ``ntasks``, for each of those
    :param memory: memory on each node, such as ``"16G"``; a bare number is MiB
    :param disk: scratch space, written like ``memory``
    :param gpus: a number, or a type and a number such as ``"a100:2"``
    :param nodes: number of nodes
    :param ntasks: number of tasks, which are MPI's ranks. Start them with ``srun`` or ``mpirun``.
    :param ntasks_per_node: how many of those go on each node
    :param walltime: how long the job may run: a ``timedelta``, or text such as ``"90m"`` or ``"1-12:00:00"``
    :param partition: the Slurm partition
    :param account: whom to charge
    :param priority: higher runs sooner among this user's jobs
    :param sites: nodes or sites on which the job may run
    :param exclude_sites: nodes or sites on which it may not
    :param exit_codes: what exit codes mean for the task, as in ``{99: "skip"}``. A key is a code or a ``range``, and
        a value is ``"success"``, ``"skip"``, ``"retry"`` or ``"fail"``. By default 0 succeeds and all others retry.
    :param held_timeout: cancel a job that has been held this long; None never does
    :param queue_timeout: cancel a job that has waited this long to start
    :param on_lost: ``"retry"`` or ``"wait"``, for a job that the scheduler no longer knows
    :param escalate: factors for the resource that ran out, such as ``{"memory": 2}``, applied on the next try
    :param deferrable: by default the triggerer waits for the job. With False the worker does, and keeps its slot.
    """

    template_fields: Sequence[str] = (*BaseBatchOperator.template_fields, *_TEMPLATED)
    template_fields_renderers: ClassVar[dict[str, str]] = {"command": "bash", "setup": "bash", "env": "json"}
    # The subclass's own arguments that say what to run. Each is a field of JobSpec.
    payload_fields: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        *,
        env: Mapping[str, Any] | None = None,
        setup: str | Sequence[str] | None = None,
        cwd: str | None = None,
        options: Mapping[str, Any] | None = None,
        container: str | None = None,
        inputs: Mapping[Any, Any] | None = None,
        outputs: Mapping[Any, Any] | None = None,
        produces: str | Sequence[str] | Mapping[str, Any] | None = None,
        publish: str | None = None,
        reuse: bool = False,
        checkpoint: bool | Mapping[str, Any] | None = None,
        cpus: int | str | None = None,
        memory: int | float | str | None = None,
        disk: int | float | str | None = None,
        gpus: int | str | None = None,
        nodes: int | str | None = None,
        ntasks: int | str | None = None,
        ntasks_per_node: int | str | None = None,
        walltime: timedelta | str | None = None,
        partition: str | None = None,
        account: str | None = None,
        priority: int | str | None = None,
        sites: str | Sequence[str] | None = None,
        exclude_sites: str | Sequence[str] | None = None,
        exit_codes: Mapping[Any, str] | None = None,
        held_timeout: timedelta | float | str | None = DEFAULT_HELD_TIMEOUT,
        queue_timeout: timedelta | float | str | None = None,
        on_lost: str = "retry",
        escalate: Mapping[str, float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.env = env
        self.setup = setup
        self.cwd = cwd
        self.options = options
        self.container = container
        self.inputs = inputs
        self.outputs = outputs
        self.produces = produces
        self.publish = publish
        self.reuse = reuse
        self.checkpoint = checkpoint
        self.cpus = cpus
        self.memory = memory
        self.disk = disk
        self.gpus = gpus
        self.nodes = nodes
        self.ntasks = ntasks
        self.ntasks_per_node = ntasks_per_node
        self.walltime = walltime
        self.partition = partition
        self.account = account
        self.priority = priority
        self.sites = sites
        self.exclude_sites = exclude_sites
        self.exit_codes = exit_codes
        self.held_timeout = held_timeout
        self.queue_timeout = queue_timeout
        self.on_lost = on_lost
        self.escalate = escalate

        # Whatever needs no rendering is checked while the DAG is parsed.
        Rules.parse(exit_codes=exit_codes, held_timeout=held_timeout, queue_timeout=queue_timeout, on_lost=on_lost)
        amounts = {name: getattr(self, name) for name in RESOURCE_NAMES}
        asked = Resources.parse({name: value for name, value in amounts.items() if _is_literal(value)})
        if isinstance(options, dict):  # a template, or a task's output, may yet become a type's dict
            check_options({name: each for name, each in options.items() if isinstance(each, dict) or _is_literal(each)})
        if checkpoint is not None:
            _check_checkpoint(checkpoint, walltime if isinstance(walltime, timedelta) else asked.walltime)
        if produces is not None or publish is not None:
            _check_products(produces, publish)
        self._task_env: dict[str, str] = {}
        self._row_directories: dict[str, str] = {}

    def render_template(
        self,
        content: Any,
        context: Context,
        jinja_env: jinja2.Environment | None = None,
        seen_oids: set[int] | None = None,
    ) -> Any:
        """Airflow renders only the values of a dict, and the keys of ``inputs`` and ``outputs`` are paths too."""
        if isinstance(content, dict) and (content is self.inputs or content is self.outputs):
            pairs = [super(BaseJobOperator, self).render_template(pair, context, jinja_env) for pair in content.items()]
            paths = {str(on_worker): in_job for on_worker, in_job in pairs}
            if len(paths) < len(pairs):
                raise InvalidInput(f"Two of {', '.join(map(str, content))} are the same path once rendered.")
            return paths
        rendered = super().render_template(content, context, jinja_env, seen_oids)
        if isinstance(content, str) and isinstance(rendered, str) and self._is_reference_as_text(content, rendered):
            raise InvalidInput(
                "A template or an f-string has turned a reference into text. Give the task's output itself, "
                'in env or in a list: env={"IN": step.output}, or command=["sort", step.output].'
            )
        return rendered[:] if not isinstance(rendered, str) and compat.is_lazy_list(rendered) else rendered

    def _is_reference_as_text(self, template: str, rendered: str) -> bool:
        """In an f-string, a task's output makes no dependency, and so may well be None."""
        for task_id, key in _OUTPUT_IN_F_STRING.findall(template) if "xcom_pull" in template else ():
            upstream = self.dag.task_dict.get(task_id)
            if isinstance(upstream, BaseJobOperator) and upstream.produces and key not in ("job", "result"):
                return True
        return _AS_TEXT in rendered and (_AS_TEXT not in template or f"{_AS_TEXT}1, 'conn_id': " in template)

    def _advance(self, context: Context, event: dict[str, Any], *, is_first: bool) -> Any:
        for_clusters = [name for name in _FOR_CLUSTERS if getattr(self, name)]
        if is_first and for_clusters and not self._is_conn_id_given and self.conn_id == LOCAL_CONN_ID:
            self.log.warning(
                "No conn_id was given, so the job runs on this Airflow worker (%s), although %s is for a cluster.",
                *(socket.gethostname(), " and ".join(for_clusters)),
            )
        from airflow_provider_batch._airflow import references
        from airflow_provider_batch._model.products import Delivery, parse_produces

        self._take_from(context, is_first=is_first)
        answer = super()._advance(context, event, is_first=is_first)
        if not isinstance(answer, Delivery):
            return answer
        if self.produces and self.do_xcom_push:
            produces, result = parse_produces(self.produces), self._returned(answer.result)
            references.push_products(context, produces, answer.value, result)
        references.attach_to_outlets(self, context, answer.value, answer.result)
        return self._returned(answer.value)

    def _take_from(self, context: Context, *, is_first: bool) -> None:
        from airflow_provider_batch._airflow.references import refuse_parts_of_a_reference
        from airflow_provider_batch._airflow.task import owner_of
        from airflow_provider_batch._airflow.verdicts import without_futile_retries
        from airflow_provider_batch._model.spec import refuse_references

        with without_futile_retries():
            refuse_references({name: getattr(self, name, None) for name in ("python", "requirements")})
        if not self.reuse:  # they name the run, which reused work must not depend on
            variables = compat.context_to_airflow_vars(context, in_env_var_format=True)
            self._task_env = {name: value for name, value in variables.items() if name.isidentifier()}
        if (row := owner_of(context["ti"]).map_index) < 0:
            return
        if is_first:
            with without_futile_retries():
                refuse_parts_of_a_reference(self, context)
        self._row_directories = {
            name: f"/{row}"
            for name in ("publish", "checkpoint")
            if getattr(self, name) and not compat.differs_by_row(self.dag.get_task(self.task_id), name)
        }

    def _returned(self, value: Any) -> Any:
        """From the JSON that jobs wrote to what the task returns."""
        return value

    def _spec(self, **payload: Any) -> JobSpec:
        from airflow_provider_batch._model.checkpoint import Checkpoint
        from airflow_provider_batch._model.products import parse_publish
        from airflow_provider_batch._model.spec import JobSpec

        arguments = {name: getattr(self, name) for name in (*_TEMPLATED, *_UNTEMPLATED, *self.payload_fields)}
        for name, path in arguments.items():
            if name.startswith("local_") and path is not None:
                arguments[name] = os.path.join(self.dag.folder, os.path.expanduser(path))
        worker_dir = self.dag.folder if self.inputs or self.outputs else None
        if self.publish and not (self.produces or payload):
            raise InvalidInput("publish copies the job's products. Name them in produces.")
        if own := self._row_directories.get("publish"):
            arguments["publish"] = f"{parse_publish(self.publish)}{own}"
        if (own := self._row_directories.get("checkpoint")) and (asked := Checkpoint.parse(self.checkpoint)):
            arguments["checkpoint"] = asked.to_json() | {"directory": asked.directory and asked.directory + own}
        return JobSpec(**arguments | payload, worker_dir=worker_dir, task_env=self._task_env)

    def _step(self, site: Site, context: Context, event: dict[str, Any]) -> Step:
        from airflow_provider_batch._airflow.steps.job import JobStep

        return JobStep(site, context, event, self.deferrable, self.log, self._spec(), self.do_xcom_push)


def _check_products(produces: object, publish: object) -> None:
    from airflow_provider_batch._model.products import parse_produces, parse_publish

    if not is_template(produces):
        parse_produces(produces)
    if _is_literal(publish):
        parse_publish(publish)


def _check_checkpoint(given: object, walltime: timedelta | None) -> None:
    from airflow_provider_batch._model.checkpoint import Checkpoint

    is_before_known = not (isinstance(given, dict) and is_template(given.get("before")))
    if isinstance(given, dict):
        given = {name: None if is_template(value) else value for name, value in given.items()}
    if not is_template(given) and (checkpoint := Checkpoint.parse(given)) and is_before_known:
        checkpoint.check_fits(walltime)


def is_template(value: object) -> bool:
    """Another task's output reads as one too."""
    return "{{" in str(value) or "{%" in str(value)


def _is_literal(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and "{" not in value)
