"""A command as a job, on any scheduler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow_provider_batch.operators._job import BaseJobOperator


class BatchJobOperator(BaseJobOperator):
    """
    Run a command as a job, and return the JSON that it writes to ``$BATCH_RESULT``.

    It also takes every argument of a job, such as ``conn_id``, ``memory`` and ``produces``.

    :param command: a string, which bash runs; or a list of a program and its arguments, which no shell interprets
    """

    payload_fields = ("command",)
    template_fields: Sequence[str] = (*payload_fields, *BaseJobOperator.template_fields)

    def __init__(self, *, command: str | Sequence[Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.command = command
