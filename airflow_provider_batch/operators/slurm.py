"""A user's own sbatch script as a job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow_provider_batch.operators._job import BaseJobOperator


class SlurmJobOperator(BaseJobOperator):
    """
    Run an sbatch script, and return the JSON that it writes to ``$BATCH_RESULT``: for an array, a list by index.

    :param script: its path on the submit host. The path is templated; the contents are not.
    :param local_script: in place of ``script``, a file beside the DAG, which is uploaded
    :param args: the script's arguments
    :param command: in place of a script, as for ``BatchJobOperator``
    """

    default_conn_id = "slurm_default"
    conn_types = ("slurm", "batch_local")
    payload_fields = ("script", "local_script", "args", "command")
    template_fields: Sequence[str] = (*payload_fields, *BaseJobOperator.template_fields)

    def __init__(
        self,
        *,
        script: str | None = None,
        local_script: str | None = None,
        args: Sequence[Any] = (),
        command: str | Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.script = script
        self.local_script = local_script
        self.args = args
        self.command = command
