"""A command as a job, on any scheduler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow_provider_batch.operators._job import BaseJobOperator


class BatchJobOperator(BaseJobOperator):
    """
    Run a command as a job, and return the JSON that it writes to ``$BATCH_RESULT``.

    :param command: a string runs in bash; a list is an argv that arrives byte for byte
    """

    payload_fields = ("command",)
    template_fields: Sequence[str] = (*payload_fields, *BaseJobOperator.template_fields)

    def __init__(self, *, command: str | Sequence[Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.command = command
