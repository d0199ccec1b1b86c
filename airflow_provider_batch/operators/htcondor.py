"""A user's own HTCondor files as jobs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_provider_batch._model.dag import check_dag_arguments
from airflow_provider_batch.operators._job import BaseJobOperator


class HTCondorJobOperator(BaseJobOperator):
    """
    Submit a submit file and wait for every job that it queues. The worst outcome decides.

    :param submit_file: its path on the submit host. The path is templated; the contents are not.
    :param local_submit_file: in place of ``submit_file``, a file beside the DAG, which is uploaded
    :param macros: values for ``$(name)`` in the file
    :param command: in place of a file, as for ``BatchJobOperator``
    """

    default_conn_id = "htcondor_default"
    conn_types = ("htcondor", "batch_local")
    payload_fields = ("submit_file", "local_submit_file", "macros", "command")
    template_fields: Sequence[str] = (*payload_fields, *BaseJobOperator.template_fields)

    def __init__(
        self,
        *,
        submit_file: str | None = None,
        local_submit_file: str | None = None,
        macros: Mapping[str, Any] | None = None,
        command: str | Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.submit_file = submit_file
        self.local_submit_file = local_submit_file
        self.macros = macros
        self.command = command


class HTCondorDagOperator(BaseJobOperator):
    """
    Run a DAG file under DAGMan. A retry, or a clear after a failure, runs only the nodes that are not done.

    Resources, ``held_timeout`` and ``queue_timeout`` apply to the job of each node; ``exit_codes`` to DAGMan's own.

    :param dag_file: its path on the submit host. The path is templated; the contents are not.
    :param local_dag_file: in place of ``dag_file``, a file beside the Airflow DAG. It is uploaded alone, so it must
        describe its jobs inline, or ``cwd`` must name the directory on the submit host that has their files.
    :param options: with a leading dash, flags of ``condor_submit_dag``, such as ``{"-maxjobs": 50}``. The others are
        submit commands for every node, such as ``{"+Campaign": '"spring"'}``.
    :param macros: values for ``$(name)`` in the nodes' submit files
    """

    default_conn_id = "htcondor_default"
    conn_types = ("htcondor",)
    payload_fields = ("dag_file", "local_dag_file", "macros")
    template_fields: Sequence[str] = (*payload_fields, *BaseJobOperator.template_fields)

    def __init__(
        self,
        *,
        dag_file: str | None = None,
        local_dag_file: str | None = None,
        macros: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dag_file = dag_file
        self.local_dag_file = local_dag_file
        self.macros = macros
        check_dag_arguments(self)
